"""The saved output of `%accel history` and `%%accel`, where no kernel of ours stands behind it."""

import nbconvert
import nbformat
import pytest
from playwright.sync_api import expect

from accel_widget.commands.history import history_bundle
from accel_widget.views.usage_line import usage_as_html

from rig.history import fine_tune

pytestmark = pytest.mark.browser


def expect_intact(page):
    picture = page.get_by_alt_text("Timeline of nvidia:1: your peak 64.2 GiB")
    expect(picture).to_have_js_property("naturalWidth", 760)
    expect(page.locator("td", has_text="</text><script>$x^2$")).to_be_visible()
    gauge = page.get_by_title("The tick marks the peak")
    expect(gauge).to_have_css("width", "140px")
    expect(gauge.locator("span").first).to_have_css("width", "70px")


def test_it_survives_an_untrusted_notebook_and_nbconvert(machine, start_lab):
    record = fine_tune()
    bundles = [
        history_bundle(record),
        {"text/html": usage_as_html(record.cells[2])},
        {"text/html": "<svg id='only-if-trusted'></svg>"},
    ]
    outputs = [nbformat.v4.new_output("display_data", bundle) for bundle in bundles]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("%accel history", outputs=outputs)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(notebook, machine.notebooks / "saved.ipynb")
    lab = start_lab()
    page = lab.open(name="saved.ipynb").page
    expect_intact(page)
    expect(page.locator(".jp-OutputArea svg[id$=only-if-trusted], mjx-container")).to_have_count(0)

    exported = lab.context.new_page()
    exported.route("**/*", lambda route: route.abort())
    exported.set_content(nbconvert.HTMLExporter().from_notebook_node(notebook)[0])
    expect_intact(exported)
