"""What `%accel free` advises, checked by doing it."""

import sys

import psutil
import pytest

from rig import MIB
from rig.frameworks import IMPORT_TORCH, cuda_torch, listed, needs_numpy, needs_torch, steps

pytestmark = needs_torch

TRAIN = """
model = torch.nn.Sequential(torch.nn.Linear(2048, 2048, bias=False), torch.nn.Tanh())
model.register_buffer("mask", mib(2))
opt = torch.optim.Adam(model.parameters())
for _step in range(2):
    opt.zero_grad()
    model(torch.ones(2048)).sum().backward()
    opt.step()
losses = []
for _step in range(4):
    out = model[1](model(torch.ones(1, 2048)).expand(3072, 2048))
    loss = out.sum()
    losses.append(loss)
"""


@pytest.fixture
def kernel(machine, start_kernel):
    machine.real_torch()
    # A fixed threshold gives each tensor a mapping of its own, so resident size follows it exactly.
    kernel = start_kernel(MALLOC_MMAP_THRESHOLD_="65536")
    kernel.run(IMPORT_TORCH)
    return kernel


def assert_each_step_gains_what_it_says(kernel, setup):
    """Each from the same start, by the fall in resident size. Returns the first reply."""

    def start_over():
        kernel.run(f"%accel free --outputs\n{setup}")
        return kernel.run("%accel free").text

    reply = start_over()
    for code, promised in steps(reply).items():
        assert steps(start_over())[code] == promised
        before = psutil.Process(kernel.pid).memory_info().rss
        kernel.run(f"{code}\n%accel free")
        fall = (before - psutil.Process(kernel.pid).memory_info().rss) / MIB
        assert fall == pytest.approx(promised, abs=2), code
    return reply


@pytest.mark.slow
def test_after_training_safe_steps_come_first_and_none_destroys_the_model(kernel):
    reply = assert_each_step_gains_what_it_says(kernel, TRAIN + "mib(8)")
    if "out" in listed(kernel):
        pytest.skip("this torch does not show saved tensors")
    assert list(steps(reply).items()) == [
        ("model.zero_grad(set_to_none=True)", 16),
        ("%accel free --outputs", 8),
        ("del losses, loss, out", 96),
        ("del losses", 72),
        ("del opt", 32),
    ]
    assert "32 MiB of host memory from opt (Adam: optimizer state):" in reply
    assert "model shares 32 MiB of host memory (16 MiB weights, 16 MiB gradients) with " in reply


@pytest.mark.slow
def test_a_trainers_model_is_reached_and_a_gradient_that_is_kept_is_no_gain(kernel):
    setup = """
from types import SimpleNamespace
trainer = SimpleNamespace(net=torch.nn.Sequential())
trainer.net.extend(torch.nn.Linear(2048, 6144, bias=False) for n in range(2))
sum(layer(torch.ones(2048)).sum() for layer in trainer.net).backward()
kept = trainer.net[0].weight.grad.detach()
"""
    assert steps(assert_each_step_gains_what_it_says(kernel, setup)) == {
        "trainer.net.zero_grad(set_to_none=True)": 48,
        "del trainer": 144,
    }


@pytest.mark.slow
@pytest.mark.parametrize(("width", "advised"), [(1024, {}), (8192, {"del model, pipe": 256})])
def test_a_model_goes_with_its_sharers_only_where_it_is_large_and_most_of_the_memory(kernel, width, advised):
    setup = f"model = torch.nn.Linear({width}, {width}, bias=False); pipe = {{'model': model}}"
    assert steps(assert_each_step_gains_what_it_says(kernel, setup)) == advised
    kernel.run(f"{setup}; data = mib(300)")
    assert steps(kernel.run("%accel free").text) == {"del data": 300}


@pytest.mark.slow
def test_nothing_trained_and_no_second_variable_goes_for_a_small_gain(kernel):
    kernel.run(
        """
import copy, types
big = torch.empty(2**30, dtype=torch.uint8)
X = mib(2); clf = types.SimpleNamespace(fitted_on=X)
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024, bias=False))
best = copy.deepcopy(model[0].state_dict())
rebuilt = {name: value.clone() for name, value in model.state_dict().items()}
W = torch.empty(20 * 2**20, requires_grad=True); opt = torch.optim.SGD([W], 0.1)
"""
    )
    reply = kernel.run("%accel free").text
    assert steps(reply) == {"del big": 1024}
    assert "You could also free up to:" in reply, "a holder can lie outside the search"
    weights = {name: row["weights"] // MIB for name, row in listed(kernel).items() if row["weights"]}
    assert weights == {"model": 4, "best": 4, "rebuilt": 4, "W": 80}

    kernel.run("data = big; t = types.SimpleNamespace(data=data, net=torch.nn.Linear(8, 8)); del big")
    assert (
        "from data (Tensor 1073741824 uint8), t (SimpleNamespace: weights):\n    del data, t\n"
        in kernel.run("%accel free").text
    )
    kernel.run("model(torch.ones(1024)).sum().backward(); by_name = {'0.weight': model[0].weight.grad}")
    assert listed(kernel)["model"]["gradients"] == 4 * MIB


@pytest.mark.slow
@needs_numpy
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_tensors_that_map_a_file_are_no_gain_until_they_are_changed(kernel):
    kernel.run(
        """
import numpy as np
def net():
    return torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, bias=False, device="meta") for n in range(2)))
torch.save({f"{n}.weight": torch.ones(4096, 4096) for n in range(2)}, "net.pt")
model = net(); model.load_state_dict(torch.load("net.pt", mmap=True), assign=True)
np.save("table.npy", np.ones(2**20)); table = torch.from_numpy(np.load("table.npy", mmap_mode="c"))
shared = mib(4).share_memory_()
model.requires_grad_(False)(torch.ones(4096));
"""
    )

    def sizes():
        fields = ("size", "weights", "mapped")
        return {name: [round(row[field] / MIB) for field in fields] for name, row in listed(kernel).items()}

    assert sizes() == {"shared": [4, 0, 0], "model": [0, 0, 128], "table": [0, 0, 8]}
    assert "Sequential: 128 MiB of weights mapped" in kernel.run("%accel vars").displays[0]["text/plain"]
    assert steps(kernel.run("%accel free").text) == {"del shared": 4}

    kernel.run("model[0].weight.add_(1);")
    assert sizes()["model"] == [64, 64, 64]
    assert steps(kernel.run("%accel free").text) == {"del shared": 4, "del model": 64}
    kernel.run("other = model[1].weight.detach()")
    assert listed(kernel)["model"]["gain"] == 0, "any part keeps the whole mapping"


@pytest.mark.slow
def test_a_running_thread_and_the_notebooks_classes_are_holders(kernel):
    kernel.run(
        """
import threading
batch = mib(8)
threading.Thread(target=lambda x: threading.Event().wait(), args=[batch], name="feed", daemon=True).start()
class Store:
    images, cache = mib(4), {"a": mib(2)}
cached = Store.cache["a"]
def fail(local):
    1 / 0
try:
    fail(mib(1))
except ZeroDivisionError as caught:
    error = caught
"""
    )
    kernel.attempt("raise error")
    assert {name: row["also_held_by"] for name, row in listed(kernel).items()} == {
        "batch": "running feed",
        "Store.images": "",
        "cached": "Store.cache",
        "error": "The last traceback",
    }
    assert steps(kernel.run("%accel free").text) == {"del error": 1}


@pytest.mark.slow
def test_what_a_module_a_class_or_a_script_also_holds_is_no_gain(machine, kernel):
    (machine.notebooks / "data.py").write_text("import torch\nimages = torch.ones(2**20)")
    (machine.notebooks / "train.py").write_text("import torch\nlabels = torch.ones(2**21)")
    kernel.run("from data import images\n%run train.py\ntable = mib(2)\nclass Config:\n    lookup = table")
    assert {name: (row["gain"], row["also_held_by"]) for name, row in listed(kernel).items()} == {
        "labels": (0, "%run's labels"),
        "images": (0, "data.images"),
        "table": (0, "Config.lookup"),
    }
    reply = kernel.run("%accel free").text
    assert steps(reply) == {}
    assert "images shares 4 MiB of host memory with data.images, so deleting it alone frees none" in reply


@pytest.mark.slow
def test_no_line_is_given_that_would_not_run_or_would_not_be_enough(kernel):
    kernel.run("globals().update({'a b': mib(2), 'class': mib(3)})")
    kernel.run("globals().update(dict.fromkeys(map('v{}'.format, range(50)), mib(4)))")
    reply = kernel.run("%accel free").text
    assert steps(reply) == {}
    assert "v0 shares 4 MiB of host memory with v1, v2, v3, v4, 27 more and others" in reply


@pytest.mark.slow
@needs_numpy
def test_a_device_comes_first_and_the_host_is_not_left_out(machine, start_kernel):
    cuda_torch(machine.nvidia(1))
    kernel = start_kernel()
    kernel.run("import numpy, torch; batch = torch.empty(2**21)")
    kernel.run("globals().update({f'v{n}': numpy.ones(n * 2**20, 'uint8') for n in range(3, 13)})")
    assert list(steps(kernel.run("%accel free").text)) == [
        "del batch",
        *(f"del v{n}" for n in range(12, 7, -1)),
    ]
