from accel_widget.frameworks.contract import KnownError
from accel_widget.system import packages
from accel_widget.text.advice import pip, then_restart
from accel_widget.vendors.software import Software


class AcmeSoftware(Software):
    errors = (
        KnownError("Acme is taken", "apu", "device taken"),
        KnownError("Acme is full", "apu", "out of memory"),
    )

    def install_torch(self, report, torch):
        return then_restart("Install the plugin", pip("install", "torch-acme"))

    def works_with(self, torch):
        return packages.distribution("torch-acme") is not None


SOFTWARE = AcmeSoftware
