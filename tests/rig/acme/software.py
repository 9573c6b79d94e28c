from accel_widget.frameworks.contract import KnownError
from accel_widget.system import packages
from accel_widget.vendors.software import Software


class AcmeSoftware(Software):
    torch_fix = "Run %pip install torch-acme"
    errors = (
        KnownError("Acme is taken", "apu", "device taken"),
        KnownError("Acme is full", "apu", "out of memory"),
    )

    def works_with(self, torch):
        return packages.distribution("torch-acme") is not None
