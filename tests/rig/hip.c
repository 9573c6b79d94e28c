/* A stand-in libamdhip64.so. "hip.N.pci" and "hip.N.gpu_id" describe the GPU that ROCm numbers N. */
#include "driver.h"
#include <sys/stat.h>

#define ROOT getenv("ACCEL_WIDGET_TEST_ROOT")

static char gpu[32];
static size_t held;

int hipGetDeviceCount(int *out) {
    char path[4096];
    sprintf(path, "%s/dev/kfd", ROOT);
    fopen(path, "r");
    sprintf(gpu, "hip.%s", getenv("HIP_VISIBLE_DEVICES"));
    *out = get(gpu, "pci") != NULL;
    return *out ? 0 : 100;
}
int hipDeviceGetPCIBusId(char *out, int size, int ordinal) { snprintf(out, size, "%s", get(gpu, "pci")); return 0; }

static void show(const char *path) {
    FILE *file = fopen(path, "w");
    fprintf(file, "%zu\n", held);
    fclose(file);
}
int hipMalloc(void **out, size_t size) {
    char path[4096];
    held += size;
    sprintf(path, "%s/sys/bus/pci/devices/%s/mem_info_vram_used", ROOT, get(gpu, "pci"));
    show(path);
    int length = sprintf(path, "%s/sys/class/kfd/kfd/proc/%d", ROOT, getpid());
    mkdir(path, 0755);
    sprintf(path + length, "/vram_%s", get(gpu, "gpu_id"));
    show(path);
    *out = &held;
    return 0;
}
int hipMemset(void *pointer, int byte, size_t size) { return pointer == &held ? 0 : 1; }
int hipDeviceSynchronize(void) { return 0; }
