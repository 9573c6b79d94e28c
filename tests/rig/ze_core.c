/* The stand-in libze_loader.so.1 with the calls that start the runtime too. It takes a mask of one card, and
 * "intel.gives" is a card that it takes instead. Offsets are those of ze_api.h. */
#include "ze_loader.c"
#include <dlfcn.h>

static char started_on[32];

int zeInit(unsigned flags) {
    sprintf(started_on, "intel:%s", get("intel", "gives") ? get("intel", "gives") : getenv("ZE_AFFINITY_MASK"));
    return dlopen("libze_intel_gpu.so.1", RTLD_NOW) ? 0 : 0x78000001;
}
int zeDriverGet(unsigned *count, const char **out) { return give((const char *[]){"driver"}, 1, count, out); }
int zeDeviceGet(const char *driver, unsigned *count, const char **out) {
    return give((const char *[]){started_on}, 1, count, out);
}
int zeDevicePciGetPropertiesExt(const char *card, void *out) {
    BEGIN(out, 0x10008, 48);
    sscanf(get(card, "pci"), "%x:%x:%x.%x", &U32(out, 16), &U32(out, 20), &U32(out, 24), &U32(out, 28));
    return 0;
}
