"""What `%accel free` advises, checked by doing it."""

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
    out = model[1](model(torch.ones(1, 2048)).expand(1536, 2048))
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


def test_after_training_safe_steps_come_first_and_none_destroys_the_model(kernel):
    reply = assert_each_step_gains_what_it_says(kernel, TRAIN + "mib(8)")
    if "out" in listed(kernel):
        pytest.skip("this torch does not show saved tensors")
    assert list(steps(reply).items()) == [
        ("model.zero_grad(set_to_none=True)", 16),
        ("%accel free --outputs", 8),
        ("del losses, loss, out", 48),
        ("del losses", 36),
        ("del opt", 32),
    ]
    assert "32 MiB of host memory from opt (Adam: optimizer state):" in reply
    assert "model shares 32 MiB of host memory (16 MiB weights, 16 MiB gradients) with " in reply


def test_a_trainers_model_is_reached_and_a_gradient_that_is_kept_is_no_gain(kernel):
    setup = """
from types import SimpleNamespace
trainer = SimpleNamespace(net=torch.nn.Sequential())
trainer.net.extend(torch.nn.Linear(2048, 2048, bias=False) for n in range(2))
trainer.net(torch.ones(2048)).sum().backward()
kept = trainer.net[0].weight.grad.detach()
"""
    assert steps(assert_each_step_gains_what_it_says(kernel, setup)) == {
        "trainer.net.zero_grad(set_to_none=True)": 16,
        "del trainer": 48,
    }


@pytest.mark.parametrize(("width", "advised"), [(1024, {}), (8192, {"del model, pipe": 256})])
def test_a_model_goes_with_its_sharers_only_where_it_is_large_and_most_of_the_memory(kernel, width, advised):
    setup = f"model = torch.nn.Linear({width}, {width}, bias=False); pipe = {{'model': model}}"
    assert steps(assert_each_step_gains_what_it_says(kernel, setup)) == advised
    kernel.run(f"{setup}; data = mib(300)")
    assert steps(kernel.run("%accel free").text) == {"del data": 300}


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


def test_no_line_is_given_that_would_not_run_or_would_not_be_enough(kernel):
    kernel.run("globals().update({'a b': mib(2), 'class': mib(3)})")
    kernel.run("globals().update(dict.fromkeys(map('v{}'.format, range(50)), mib(4)))")
    reply = kernel.run("%accel free").text
    assert steps(reply) == {}
    assert "v0 shares 4 MiB of host memory with v1, v2, v3, v4, 27 more and others" in reply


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
