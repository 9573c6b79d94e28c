"""The probe's first lines. Run by path, so that nothing in the notebook's folder is imported.

Arguments: the vendor's name, the kernel's PID, its host, then the kernel's import paths.
"""

import gc
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def main() -> None:
    # Vendor libraries print to stdout, so the answers move to a descriptor of their own.
    answers = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.disable()  # Imports make no garbage. The probe's loop turns it on again.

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

    from accel_widget.probe.worker import serve

    serve(sys.argv[1], int(sys.argv[2]), answers)


if __name__ == "__main__":
    main()
