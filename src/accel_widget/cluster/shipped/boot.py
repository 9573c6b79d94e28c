"""accel_widget: reads this node's accelerators for a notebook that shows `%accel cluster`.

It unpacks the package from stdin into a temporary folder, runs it, and removes the folder.
Arguments: the package's size, then the import paths of the engine's worker.
"""

import io
import os
import shutil
import signal
import sys
import tempfile
import zipfile


def main() -> None:
    package = sys.stdin.buffer.read(int(sys.argv[1]))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    folder = os.path.join(tempfile.gettempdir(), f"accel-widget-{os.urandom(8).hex()}")
    try:
        # Ray kills a worker's children as it ends, but not theirs. Whichever of the two is left cleans up.
        if hasattr(os, "fork") and (child := os.fork()):
            os.waitpid(child, 0)
            return
        os.mkdir(folder, 0o700)
        zipfile.ZipFile(io.BytesIO(package)).extractall(folder)
        sys.path[:] = [folder, *filter(None, sys.path), *sys.argv[2:], os.path.join(folder, "spare")]

        from accel_widget.cluster.node.reader import serve

        serve()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
