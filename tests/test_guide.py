"""Follows docs/guide.md in order on a stand-in machine. Each output on the page must be what comes out."""

import re

import pytest

from rig import CHECKOUT, GIB
from rig.frameworks import cuda_torch

PAGE = (CHECKOUT / "docs/guide.md").read_text(encoding="utf-8")
TRAINING = """
import torch
def gib(count):
    return torch.empty(int(count * 2**30), dtype=torch.uint8, device="cuda:0")
def load():
    return gib(30)
def step(batch):
    activations = gib(batch / 2)
    gradients = gib(batch / 2)
"""
WRONG_NUMBER = "raise RuntimeError('CUDA error: invalid device ordinal')"
# What differs from run to run: the date, a PID with its user and age, a time, and the host's RAM.
VARYING = (
    r"\d{4}-\d\d-\d\d [\d:]+ \w+",
    r"PID \d+(?:,| ·) [\w.-]+(?:,| ·) <?\d+ (?:s|min)",
    r"python[\d.]*",
    r"· [\d.]+ s$",
)


def steady(text):
    return re.sub("|".join(VARYING), "…", text.strip(), flags=re.M)


def output(kernel, code):
    cell = kernel.attempt(code)
    shown = [data["text/plain"] for data in cell.displays]
    refusal = cell.error["traceback"] if cell.error and cell.error["ename"] == "PinError" else []
    return "\n".join(filter(None, [cell.text.strip(), *shown, *refusal]))


def follow(machine, start_kernel, doctor):
    """Each block of the page: what is typed, and what comes out."""

    def typed(kernel, code):
        return f"{code}\n{output(kernel, code)}"

    cuda_torch(machine.nvidia(3)).set("nvidia", version="570.86.15", cuda=12080)
    machine.set("cuda", holds=1)
    pid = machine.start("/dev/nvidia0", notebook="llama-sft.ipynb")
    machine.set(
        "nvidia:0", used=62 * GIB, compute=f"{pid}:{62 * GIB}", load=97, temperature=68, power=540_000
    )
    first = start_kernel(JPY_SESSION_NAME="train.ipynb")
    yield typed(first, "%accel info")
    yield typed(first, "%accel pin auto")

    second = start_kernel(JPY_SESSION_NAME="eval.ipynb")
    yield typed(second, "%accel pin auto -n 2")

    first.run(TRAINING)
    first.run("weights = load()")
    yield typed(first, "%accel pin 2")
    yield typed(first, "%%accel\nstep(16)")
    yield output(first, "step(80)")
    yield typed(first, "%accel free")
    yield output(first, WRONG_NUMBER)

    doctor.torch("2.13.0+cpu")
    yield typed(start_kernel(), "%accel doctor")


@pytest.mark.slow
def test_the_guide_shows_what_its_steps_give(machine, start_kernel, doctor):
    came_out = list(follow(machine, start_kernel, doctor))
    print(*came_out, sep="\n=====\n")  # For whoever has to bring the page up to date.
    on_the_page = re.findall(r"^```text\n(.*?)^```", PAGE, re.M | re.S)
    assert list(map(steady, came_out)) == list(map(steady, on_the_page))
