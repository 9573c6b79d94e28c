"""A real training that dies, and a real job, as their runs tell of them afterwards."""

import json
import re

from rig import GIB, models, until
from rig.real_torch import near

DIES_AT_STEP_EIGHT = """
class Dies(transformers.TrainerCallback):
    def on_step_end(self, arguments, state, *rest, **options):
        if state.global_step == 8:
            open("peak", "w").write(str(torch.cuda.max_memory_allocated()))
            os.kill(os.getpid(), 9)
trainer.add_callback(Dies)
"""


def runs(gpu):
    return json.loads(gpu.machine.python("-m", "accel_widget", "history", "--json", wrapper=gpu.wrapper))[
        "runs"
    ]


def test_a_training_that_is_killed_is_explained_with_its_cost(any_gpu):
    notebook = {"JPY_SESSION_NAME": str(any_gpu.machine.notebooks / "train.ipynb")}
    kernel = any_gpu.kernel("import os", **notebook)
    assert "accel_widget" not in kernel.run(models.LOAD_LANGUAGE_MODEL).text
    kernel.run(models.TRAINER + DIES_AT_STEP_EIGHT)
    kernel.begin("x = 1\ntrainer.train()")
    until(lambda: runs(any_gpu)[0]["status"] == "died", 120)

    kernel = any_gpu.kernel("pass", load=False, **notebook)
    (notice,) = kernel.run("%load_ext accel_widget").displays
    assert re.match(
        r"The last kernel was killed .* into \[5\] `trainer.train\(\)`, near line 2", notice["text/plain"]
    )
    gpu, ram = kernel.value("accel_widget.history('previous').cells[-2:]")
    assert (gpu["device"], gpu["status"], ram["device"]) == ("nvidia:0", "died", "cpu")
    tensors = int((any_gpu.machine.notebooks / "peak").read_text())
    assert tensors <= gpu["peak"] < tensors + GIB
    assert ram["peak"] > GIB // 2


def test_a_job_has_its_peak(any_gpu):
    code = "import time, torch; x = torch.empty(2**31, dtype=torch.uint8, device='cuda'); time.sleep(3)"
    any_gpu.run("-m", "accel_widget", "run", "0", "--", str(any_gpu.python), "-c", code)
    (run,) = until(lambda: [run for run in runs(any_gpu) if run["status"] == "ended"])
    assert run["peak"] == near(2.5 * GIB, GIB // 2)
