/* A stand-in libhlml.so, preloaded under the fixed path that pyhlml opens. */
#include "driver.h"

int hlml_init(void) { GUARD("gaudi"); return 0; }
COUNT(hlml_device_get_count, "gaudi")
HANDLE(hlml_device_get_handle_by_index, "gaudi")

TEXT(hlml_device_get_name, "name")
TEXT(hlml_device_get_uuid, "uuid")
NUMBER(hlml_device_get_module_id, "module")
NUMBER(hlml_device_get_utilization_rates, "load")
NUMBER(hlml_device_get_power_usage, "power")
NUMBER(hlml_device_get_power_management_limit, "limit")
TEMPERATURE(hlml_device_get_temperature)
ENERGY(hlml_device_get_total_energy_consumption)

int hlml_device_get_total_ecc_errors(const char *device, int kind, int counter, long long *out) {
    GUARD(device);
    *out = kind == 1 ? number(device, "ecc") : 999;
    return 0;
}
int hlml_device_get_current_clocks_throttle_reasons(const char *device, unsigned long long *out) {
    GUARD(device);
    *out = number(device, "throttle");
    return 0;
}
int hlml_device_get_pci_info(const char *device, struct { unsigned bus; char bus_id[19]; } *out) {
    NEED(device, "pci");
    strcpy(out->bus_id, get(device, "pci"));
    return 0;
}
int hlml_device_get_memory_info(const char *device, struct { uint64_t free, total, used; } *out) {
    NEED(device, "total");
    out->total = number(device, "total");
    out->used = number(device, "used");
    out->free = out->total - out->used;
    return 0;
}
