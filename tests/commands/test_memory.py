import json
import re
from unittest.mock import ANY

import pytest

from rig import CHECKOUT, MIB
from rig.frameworks import IMPORT_TORCH, cuda_torch, listed, needs_torch


def shown(kernel, line):
    (output,) = kernel.run(line).displays
    return [re.split(r"  +", row) for row in output["text/plain"].splitlines()], output["text/html"]


@pytest.mark.slow
@needs_torch
def test_host_tensors_are_listed_on_request_largest_first(machine, start_kernel):
    machine.real_torch().nvidia(1)
    kernel = start_kernel()
    kernel.run(
        IMPORT_TORCH + "small = mib(2); view = small[:1]; model = torch.nn.Linear(1024, 1024, bias=False)"
    )
    kernel.run("globals()['<b>x'] = type('<script>', (), {})(); globals()['<b>x'].held = mib(1)")
    kernel.run("mib(16)")
    number = kernel.value("max(Out)")
    kernel.attempt("def step(batch):\n    1 / 0\nstep(mib(32))")

    assert shown(kernel, "%accel vars")[0] == [
        ["Tensors on accelerators: none found"],
        ["Host tensors hold 55 MiB. To list them:"],
        ["", "%accel vars --device cpu"],
    ]
    rows, html = shown(kernel, "%accel vars --device cpu")
    assert rows == [
        ["Tensors on the host: 55 MiB"],
        ["Name", "Size", "Device", "What", "Also held by"],
        ["The last traceback", "32 MiB", "cpu", "Locals of the failed call"],
        [f"Out[{number}]", "16 MiB", "cpu", "Tensor 16777216 uint8"],
        ["model", "4 MiB", "cpu", "Linear: weights"],
        ["small", "2 MiB", "cpu", "Tensor 2097152 uint8", "view"],
        ["<b>x", "1 MiB", "cpu", "<script>"],
        ["To drop the last traceback:"],
        ["", "%accel free"],
        ["To drop the cached results:"],
        ["", "%accel free --outputs"],
    ]
    assert "&lt;b&gt;x" in html
    assert "<script>" not in html

    kernel.run("import gc; gc.disable(); watched = weakref.ref(model.weight)\n%accel vars\ndel model")
    assert kernel.value("watched() is None"), "listing a variable must not keep it alive"


@pytest.mark.slow
@needs_torch
def test_without_an_accelerator_the_host_is_listed_and_json_has_the_same_in_bytes(machine, start_kernel):
    machine.real_torch()
    kernel = start_kernel()
    assert shown(kernel, "%accel vars")[0] == [["Tensors on the host: none found"]]
    kernel.run(
        IMPORT_TORCH + "model = torch.nn.Linear(1024, 1024, bias=False)\n"
        "opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)\n"
        "model(torch.ones(1024)).sum().backward(); opt.step()"
    )
    assert shown(kernel, "%accel vars")[0] == [
        ["Tensors on the host: 12 MiB"],
        ["Name", "Size", "Device", "What", "Also held by"],
        ["model", "8 MiB", "cpu", "Linear: 4 MiB weights, 4 MiB gradients", "opt"],
        ["opt", "4 MiB", "cpu", "SGD: optimizer state"],
    ]
    document = json.loads(kernel.run("%accel vars --json").text)
    model, opt = document.pop("variables")
    assert document == {"schema": 1, "complete": True}
    assert model == {
        "name": "model",
        "origin": "variable",
        "what": "Linear",
        "device": "cpu",
        "size": 8 * MIB,
        "weights": 4 * MIB,
        "gradients": 4 * MIB,
        "optimizer_state": 0,
        "estimated": 0,
        "mapped": 0,
        "gain": 0,
        "also_held_by": "opt",
        "complete": True,
    }
    assert (opt["optimizer_state"], opt["gain"], opt["also_held_by"]) == (4 * MIB, 4 * MIB, "")
    page = (CHECKOUT / "docs/reference.md").read_text()
    assert [field for field in model if f"`{field}`" not in page] == []


@pytest.mark.slow
@needs_torch
def test_a_cut_row_is_marked_and_what_is_unknown_is_null(machine, start_kernel):
    machine.real_torch()
    kernel = start_kernel()
    kernel.run(
        IMPORT_TORCH
        + "whole = mib(4); shared = [[[n]] for n in range(400_000)]; partly = [mib(2), shared[:]]"
    )
    rows, _ = shown(kernel, "%accel vars")
    assert rows[0] == ["Tensors on the host: at least 6 MiB"]
    assert [row[:2] for row in rows[2:4]] == [["whole", "4 MiB"], ["partly", "at least 2 MiB"]]
    assert rows[4] == ["The search did not reach the end of partly, shared, so there may be more."]
    assert {name: (row["size"], row["gain"], row["complete"]) for name, row in listed(kernel).items()} == {
        "whole": (4 * MIB, None, True),
        "partly": (2 * MIB, None, False),
        "shared": (None, None, False),
    }
    reply = kernel.run("%accel free").text
    assert "free up to:\n4 MiB of host memory from whole (" in reply
    assert "what it missed may share that." in reply
    (note,) = kernel.attempt("def step(batch):\n    raise MemoryError\nstep(mib(8))").displays
    assert "Largest found: whole 4 MiB, partly at least 2 MiB" in note["text/plain"]
    assert "To release whatever the failed call holds" in note["text/plain"]


@pytest.mark.slow
def test_a_device_is_named_by_its_id_or_by_torch(machine, start_kernel):
    cuda_torch(machine.nvidia(3))
    kernel = start_kernel()
    assert shown(kernel, "%accel vars")[0] == [["Tensors on accelerators: none found"]]
    assert kernel.value("'torch' in sys.modules") is False
    kernel.run("%accel pin 2,1\nimport torch\na = torch.empty(2**30); b = torch.empty(2**31, 'cuda:1')")
    kernel.run("torch.hidden = torch.empty(2**29); torch.empty(2**28);")

    def names(option):
        return [(row[0], row[2]) for row in shown(kernel, f"%accel vars {option}")[0][2:] if len(row) > 2]

    assert names("") == names("--device cuda") == [("b", "nvidia:1"), ("a", "nvidia:2")]
    assert (
        names("--device 2") == names("--device nvidia:2") == names("--device cuda:0") == [("a", "nvidia:2")]
    )
    assert names("--device nvidia:0") == []
    assert shown(kernel, "%accel vars --device cuda:0")[0][-4:] == [
        ["torch has another 512 MiB in use on nvidia:2, found in no variable."],
        [ANY],
        ["", "%accel free"],
        ["torch has 256 MiB cached on nvidia:2, for its next tensors."],
    ]
    for bad in ("cuda:2", "nvidia:7", "hpu", "7"):
        refusal = kernel.refusal(f"%accel vars --device {bad}")
        assert f"UsageError: There is no device '{bad}'" in refusal
        assert "nvidia:0, nvidia:1 (cuda:1), nvidia:2 (cuda:0), cpu" in refusal

    kernel.run("globals().update({f'v{n}': torch.empty(2**20) for n in range(30)})")
    assert ["12 more hold 12 MiB."] in shown(kernel, "%accel vars")[0]


@pytest.mark.slow
@needs_torch
def test_the_guide_notebook_really_fails_and_recovers(machine):
    options = ("--execute", "--to=notebook", "--stdout", "--log-level=ERROR")
    options += ("--ExecutePreprocessor.extra_arguments=--log-level=ERROR",)
    path = CHECKOUT / "notebooks/out-of-memory.ipynb"
    executed = machine.real_torch().python("-m", "nbconvert", *options, path, CUDA_VISIBLE_DEVICES="")
    for said in ("To release the 256 MiB that", "Regained 256 MiB of host", "Regained 64 MiB of host"):
        assert said in executed
    assert '"stderr"' not in executed
