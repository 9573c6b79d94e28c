"""docs/findings.md against the source."""

import ast
import re
from pathlib import Path

from accel_widget.doctor import errors
from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software

from rig import CHECKOUT

SOURCE = CHECKOUT / "src/accel_widget"
PAGE = (CHECKOUT / "docs/findings.md").read_text(encoding="utf-8")


def spellings(node):
    match node:
        case ast.Constant(str(code)):
            return {code}
        case ast.JoinedStr([ast.FormattedValue(), ast.Constant(str(rest))]):
            return {f"VENDOR{rest}"}
        case ast.IfExp(_, first, second):
            return spellings(first) | spellings(second)
    return set()


def codes_in_source():
    found = set()
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(ast.Name("Finding" | "as_error" | "as_warning" | "as_info"), [code, *_]):
                    found |= spellings(code)
                case ast.Call(ast.Name("Cause"), [kind, *_]):
                    found |= {f"VENDOR.{spelling}" for spelling in spellings(kind)}
                # A code that reaches its Finding by way of a variable.
                case ast.Constant(str(text)) if re.fullmatch(
                    rf"(mask|cluster|{'|'.join(VENDORS)})\.\w+-[\w-]+", text
                ):
                    found.add(text)
    return found


def codes_on_page():
    return set(re.findall(r"`(\w+\.[a-z0-9-]+)`", "".join(re.findall(r"^\|[^|]*", PAGE, re.M))))


def test_the_page_lists_every_code_and_no_other():
    assert codes_in_source() == codes_on_page()


def test_a_cells_error_is_explained_only_by_codes_that_exist():
    named = {code for error, _ in errors.table() for code in error.causes} - {"vendor"}
    assert named
    assert named <= codes_on_page()


def test_every_vendor_has_a_fix_for_a_torch_that_cannot_use_it():
    torch = TorchBuild(Path(), "2.9.1")
    fixes = {vendor.software.install_torch(DriverReport(name), torch) for name, vendor in VENDORS.items()}
    assert len(fixes - {Software().install_torch(DriverReport("other"), torch)}) == len(VENDORS)
