import json
import re

import pytest

from accel_widget.commands.table import IN_NOTEBOOK

from rig import CHECKOUT
from rig.readme import QUICKSTART

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("notebooks/*.ipynb")]


def prose(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_relative_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_reference_has_every_command_with_its_options():
    rows = re.findall(r"^\| `%accel.*", prose(CHECKOUT / "docs/reference.md"), re.M)
    for name, command in IN_NOTEBOOK.items():
        said = " ".join(row for row in rows if f"`%accel {name}".strip() in row)
        assert [
            word for word in (name, *(option.flag for option in command.options)) if word not in said
        ] == []


@pytest.mark.slow
def test_the_first_example_runs_on_a_plain_machine(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel(load=False)
    assert [line for line in QUICKSTART if kernel.attempt(line).status != "ok"] == []
    assert sum(device["pinned"] for device in kernel.snapshot()["devices"]) == 1
