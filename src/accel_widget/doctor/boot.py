"""A throwaway process's first lines. Run by path, so that nothing in the notebook's folder is imported."""

import contextlib
import ctypes
import faulthandler
import importlib.util
import json
import os
import signal
import sys
from typing import Any

_PR_SET_PDEATHSIG = 1


def main() -> None:
    module, task, arguments, seconds, paths, parent = json.loads(sys.argv[1])
    # Runtimes print to stdout, so the answers move to a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    print(file=answers)  # Whatever was printed before this may lack its newline.

    def send(**message: Any) -> None:
        if "seconds" in message:
            # It ends this process even if the parent is stopped or dead, and a call hangs with the GIL held.
            faulthandler.dump_traceback_later(message["seconds"] + 10, exit=True)
        print(json.dumps(message), file=answers)

    send(seconds=seconds)
    if sys.platform == "linux":
        # The system then frees the device when our parent dies, even from a call that hangs.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            return
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(OSError, ValueError):  # Our log cannot be imported yet.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:], sys.argv[1:] = paths, []
    # Each can call the cloud's metadata service. None makes a module look absent.
    sys.modules.update(dict.fromkeys(("torch_xla", "torch_tpu", "libtpu")))  # type: ignore[arg-type]

    # The very package that our parent runs, however it came to find it.
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.util.spec_from_file_location("accel_widget", os.path.join(folder, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

    getattr(importlib.import_module(module), task)(send, *arguments)
    send(done=True)
    os._exit(0)  # A runtime's own clean-up can hang or crash, which is not what we came to learn.


if __name__ == "__main__":
    main()
