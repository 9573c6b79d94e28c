"""The structures of zes.py against Intel's zes_api.h."""

import ctypes
import subprocess

import pytest

from accel_widget.vendors.intel import zes

from rig import makers

pytestmark = pytest.mark.runtimes

STRUCTURES = {
    "ze_device_properties_t": zes.CoreProperties,
    "zes_device_properties_t": zes.DeviceProperties,
    "zes_device_ext_properties_t": zes.DeviceExtProperties,
    "zes_device_state_t": zes.DeviceState,
    "zes_pci_properties_t": zes.PciProperties,
    "zes_mem_properties_t": zes.MemoryProperties,
    "zes_mem_state_t": zes.MemoryState,
    "zes_process_state_t": zes.ProcessState,
    "zes_temp_properties_t": zes.TemperatureProperties,
    "zes_power_properties_t": zes.PowerProperties,
    "zes_power_ext_properties_t": zes.PowerExtProperties,
    "zes_engine_properties_t": zes.EngineProperties,
    "zes_power_sustained_limit_t": zes.SustainedLimit,
    "zes_power_energy_counter_t": zes.Counter,
    "zes_engine_stats_t": zes.Counter,
}
# The header's names for the fields that we flatten or share.
RENAMED = {
    "zes_pci_properties_t": {
        **{name: f"address.{name}" for name in ("domain", "bus", "device", "function")},
        **{name: f"maxSpeed.{name}" for name in ("gen", "width", "maxBandwidth")},
    },
    "zes_power_energy_counter_t": {"count": "energy"},
    "zes_engine_stats_t": {"count": "activeTime"},
}


def test_every_structure_is_compared():
    ours = [kind for kind in vars(zes).values() if isinstance(kind, type) and hasattr(kind, "_fields_")]
    assert set(ours) == set(STRUCTURES.values())


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_structure_is_laid_out_as_in_the_header(name):
    include, ours = makers.installed("level-zero") / "debian/usr/include", STRUCTURES[name]
    if name == "zes_device_ext_properties_t" and name not in (include / "level_zero/zes_api.h").read_text():
        pytest.skip(f"Debian's zes_api.h is older than {name}")
    claims = [f"sizeof({name}) == {ctypes.sizeof(ours)}"]
    for field, _ in ours._fields_:
        theirs, place = RENAMED.get(name, {}).get(field, field), getattr(ours, field)
        claims.append(f"offsetof({name}, {theirs}) == {place.offset}")
        claims.append(f"sizeof((({name} *)0)->{theirs}) == {place.size}")
    if issubclass(ours, zes.Record):
        prefix, _, rest = name.removesuffix("_t").upper().partition("_")
        claims.append(f"{prefix}_STRUCTURE_TYPE_{rest} == {ours.STYPE}")
    source = "#include <level_zero/zes_api.h>\n" + "".join(f'_Static_assert({c}, "{c}");\n' for c in claims)
    compiler = ["cc", "-fsyntax-only", f"-I{include}", "-x", "c", "-"]
    result = subprocess.run(compiler, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
