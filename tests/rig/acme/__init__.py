"""A ninth vendor, which the tests copy into the package as vendors/acme."""

from accel_widget import system
from accel_widget.vendors import Vendor

MASK = "ACME_VISIBLE"


def nodes():
    return system.entries(system.path("/dev"), r"acme\d")


VENDOR = Vendor("acme", "Acme", lambda: bool(nodes()), "apu", variables=(MASK,))
