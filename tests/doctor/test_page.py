"""docs/findings.md against the source."""

import runpy
from pathlib import Path

from accel_widget.doctor import errors
from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software

from rig import CHECKOUT

FINDINGS = runpy.run_path(str(CHECKOUT / "scripts/findings.py"))


def test_the_page_is_current():
    assert FINDINGS["PAGE"].read_text(encoding="utf-8") == FINDINGS["page"](), "Run scripts/findings.py"


def test_a_cells_error_is_explained_only_by_codes_that_exist():
    named = {code for error, _ in errors.table() for code in error.causes} - {"vendor"}
    assert named
    assert named <= FINDINGS["codes"]()


def test_every_vendor_has_a_fix_for_a_torch_that_cannot_use_it():
    torch = TorchBuild(Path(), "2.9.1")
    fixes = {vendor.software.install_torch(DriverReport(name), torch) for name, vendor in VENDORS.items()}
    assert len(fixes - {Software().install_torch(DriverReport("other"), torch)}) == len(VENDORS)
