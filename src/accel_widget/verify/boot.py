"""The throwaway process's first lines. Run by path, so that nothing in the notebook's folder is imported.

Its argument is the JSON request that throwaway.py makes.
"""

import contextlib
import ctypes
import importlib.util
import json
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def main() -> None:
    request = json.loads(sys.argv[1])
    # Runtimes print to stdout, so the answers move to a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    print(file=answers)  # Whatever was printed before this may lack its newline.
    if sys.platform == "linux":
        # The system then frees the device when our parent dies, even from a call that hangs.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != request["parent"]:
            return
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(OSError, ValueError):  # Our log cannot be imported yet.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:], sys.argv[1:] = request["paths"], []
    # Each can call the cloud's metadata service. None makes a module look absent.
    sys.modules.update(dict.fromkeys(("torch_xla", "torch_tpu", "libtpu")))  # type: ignore[arg-type]

    # The very package that our parent runs, however it came to find it.
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.util.spec_from_file_location("accel_widget", os.path.join(folder, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

    from accel_widget.verify.tasks import serve

    serve(request, answers)
    os._exit(0)  # A runtime's own clean-up can hang or crash, which is not what we came to learn.


if __name__ == "__main__":
    main()
