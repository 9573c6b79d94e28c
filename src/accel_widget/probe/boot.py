"""The first lines of our children. Run by path, so that nothing in the notebook's folder is imported.

Arguments: a probe's vendor or another child's module, the kernel's PID, its host, then its import paths.
"""

import gc
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def main() -> None:
    # Vendor libraries print to stdout, so the answers move to a descriptor of their own.
    answers = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.disable()  # Imports make no garbage. The child's loop turns it on again.

    here = os.path.dirname(os.path.realpath(__file__))
    others = [entry for entry in sys.path if os.path.realpath(entry) != here] + sys.argv[4:]
    # The very package that the kernel runs, however the kernel came to find it.
    spec = PathFinder.find_spec("accel_widget", [os.path.dirname(os.path.dirname(here))])
    assert spec is not None
    sys.path[:] = others

    # Its __init__.py is not run: a probe needs none of the public functions.
    sys.modules[spec.name] = module_from_spec(spec)

    from accel_widget.text.host import declare_host

    declare_host(sys.argv[3])  # type: ignore[arg-type]

    role = sys.argv[1]
    module = import_module(f"accel_widget.{role if '.' in role else 'probe.worker'}")
    module.serve(role, int(sys.argv[2]), answers)


if __name__ == "__main__":
    main()
