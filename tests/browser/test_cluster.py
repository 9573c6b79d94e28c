"""A large cluster in a real JupyterLab."""

import re

import pytest
from playwright.sync_api import expect

from rig import CHECKOUT

pytestmark = pytest.mark.browser
MARKUP = "<img src=x> $x^2$"
JOIN = f"""%load_ext accel_widget
import sys; sys.path.append({str(CHECKOUT / "tests")!r}); from rig.engine import Engine
engine = Engine(128, faulty={{77}}, actor={MARKUP!r}).join()
%accel cluster"""


def test_128_nodes_fit_with_the_troubled_first_and_what_is_open_stays_open(start_lab):
    notebook = start_lab().open(JOIN, "engine.answers['n90'] = OSError('no route'); del engine.listed['n0']")
    notebook.page.set_viewport_size({"width": 1280, "height": 800})
    notebook.run(0)
    widget, nodes = notebook.widget, notebook.widget.locator(".accel-node")
    expect(nodes).to_have_count(128)
    expect(notebook.snapshot).to_be_hidden()
    expect(widget).to_contain_text(re.compile("1024 devices0 free1 faulty0 assigned but idle"))
    expect(nodes.first).to_contain_text(re.compile("gpu-77.*nvidia:3 has ECC errors"))
    expect(widget.locator(".accel-bars .accel-unavailable")).to_have_attribute(
        "title", re.compile("nvidia:3: Busy")
    )
    assert widget.bounding_box()["height"] <= 520
    expect(widget.locator(".accel-card")).to_have_count(8)

    node = notebook.card("Node 10.0.0.5")
    node.get_by_role("button").click()
    node.get_by_role("button", name="Show nvidia:0").press("ArrowRight")
    expect(node.locator(".accel-panel")).to_contain_text(
        re.compile(f"nvidia:1.*Assigned to {re.escape(MARKUP)}")
    )
    expect(widget.locator("img, mjx-container, [data-kind]")).to_have_count(0)

    notebook.run(1)
    expect(nodes.nth(1)).to_contain_text("Not read. It could not be read: no route.")
    expect(nodes).to_have_count(127)
    expect(node.locator(".accel-panel")).to_contain_text("nvidia:1")
    expect(notebook.strip).to_have_count(0)
    notebook.restart()
    notebook.expect_liveness("disconnected")
    expect(notebook.widget).to_contain_text("join the cluster again")
