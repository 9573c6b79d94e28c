"""`%accel cluster` in a real kernel. tests/runtimes has it on real clusters."""

import json

import pytest

from rig import CHECKOUT, until

JOIN = f"import sys; sys.path.append({str(CHECKOUT / 'tests')!r}); from rig.engine import Engine\n"
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.slow


def test_with_no_cluster_the_error_says_how_to_join_and_no_engine_is_imported(machine, start_kernel):
    for name in ("ray", "distributed", "dask"):
        machine.package(name, "1.0", files={f"{name}/__init__.py": "raise SystemExit('imported')"})
    kernel = start_kernel()
    for code in ("%accel cluster", "%accel cluster --json", "accel_widget.cluster_snapshots()"):
        message = kernel.refusal(code)
        assert '\nimport ray; ray.init(address="auto")\n' in message
        assert "\nfrom dask.distributed import Client; client = Client(" in message
    assert "cluster" not in kernel.run("%accel info").displays[0]["text/plain"]
    assert kernel.value("{'ray', 'distributed', 'dask'} & set(sys.modules) or None") is None
    assert "takes --json, not '--csv'" in kernel.refusal("%accel cluster --csv")


def test_the_demo_is_labelled_and_shows_each_kind_of_trouble(start_kernel):
    kernel = start_kernel()
    static = kernel.run("%accel demo cluster").displays[0]
    for form in ("text/plain", "text/html"):
        assert "Simulated cluster" in static[form]
        assert "37 devices, 10 free, 1 faulty, 1 assigned but idle, 1 in use but not assigned" in static[form]
    view = kernel.frame()["view"]["cluster"]
    assert [node["name"] for node in view["nodes"]] == ["h100-a", "h100-c", "gaudi-a", "mi300-a", "h100-b"]


def test_the_document_the_function_and_the_snapshot_agree_and_text_stays_text(start_kernel):
    kernel = start_kernel()
    kernel.run(f"{JOIN}engine = Engine(2, actor={MARKUP!r}, host={MARKUP + chr(27)!r}).join()")
    kernel.run("engine.listed['n1'] = engine.listed['n1']._replace(state='idle')")
    document = json.loads(kernel.run("%accel cluster --json").text)
    read, idle = document.pop("nodes")
    assert document == {"schema": 1, "engine": "ray"}
    assert (list(read), read["id"], read["reason"]) == (["id", "address", "snapshot", "reason"], "n0", None)
    assert list(read["snapshot"]) == list(kernel.snapshot())
    assert (idle["snapshot"], idle["reason"][:20]) == (None, "Not read. It is idle")
    kinds = "{id_: type(found).__name__ for id_, found in accel_widget.cluster_snapshots().items()}"
    assert kernel.value(kinds) == {"n0": "Snapshot", "n1": "NoneType"}
    static = kernel.run("%accel cluster").displays[0]
    assert "&lt;img" in static["text/html"]
    assert "<img" not in static["text/html"]
    assert "\x1b" not in static["text/plain"]


def test_the_readers_follow_the_pause_a_rerun_and_unloading(start_kernel):
    kernel = start_kernel()
    kernel.run(f"{JOIN}import time; engine = Engine(1).join()\n%config Accel.pause_after = 1")
    for _ in range(2):
        kernel.run("%accel cluster")
    kernel.frame(lambda frame: frame["paused"])
    assert kernel.listen(0.5) == []
    assert kernel.value("[visit.has_ended for visit in engine.visits][:1]") == [True]
    kernel.run("%config Accel.pause_after = 60")
    until(lambda: kernel.value("engine.visited") == ["n0"])
    kernel.run("%unload_ext accel_widget")
    assert kernel.value("engine.visited") == []
