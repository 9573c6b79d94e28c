import json

import pytest


@pytest.mark.slow
def test_without_ipython_the_line_to_copy_repeats_the_pin_and_advice_has_no_magic(machine):
    machine.nvidia(3)
    machine.env["CUDA_VISIBLE_DEVICES"] = "0"
    script = """
import json, os, accel_widget
accel_widget.pin([2, 1], force=True)
widget = accel_widget.AccelWidget()
(line,) = json.loads(widget._view)["to_copy"]
accel_widget.unpin()
exec(line)
mask = os.environ["CUDA_VISIBLE_DEVICES"]
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
widget._serve({"kind": "pin", "device": "cpu", "id": "a"})
print(json.dumps([line, mask, widget._view, json.loads(widget._frame)["answer"]]))
"""
    line, mask, view, answer = json.loads(machine.python("-W", "ignore", "-c", script))
    assert (line, mask) == ('accel_widget.pin("2,1", force=True)', "2,1")
    assert "accel_widget.unpin()" in [
        line for f in json.loads(view)["findings"] for line in f["paragraph"]["commands"]
    ]
    assert "%accel" not in view + json.dumps(answer)
