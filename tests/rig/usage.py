"""Reading a kernel's record of its cells."""

from accel_widget.usage.cell_name import without_magic

from rig import MIB
from rig.kernel import QUERY

# What the stand-in CUDA takes beside torch's pool.
CONTEXT = 300 * MIB


def rows(kernel, device="nvidia:0"):
    return [row for row in kernel.value("accel_widget.history().cells") if row["device"] == device]


def row_of(kernel, source, device="nvidia:0"):
    """Of the test's last cell that starts so, below any `%%accel`. The rig's own queries are cells too."""
    texts = kernel.value("get_ipython().history_manager.input_hist_raw")
    counts = {
        count
        for count, text in enumerate(texts)
        if without_magic(text).lstrip().startswith(source) and not text.startswith(QUERY)
    }
    return [row for row in rows(kernel, device) if row["cell"] in counts][-1]


def samples(kernel, device="nvidia:0"):
    return [row for row in kernel.value("accel_widget.history().samples") if row["device"] == device]


def line(cell):
    """What `%%accel` has added to a cell."""
    return next(data["text/plain"] for data in cell.displays if "eak " in data["text/plain"])
