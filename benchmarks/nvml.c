/* The tests' stand-in NVML, made fair for timing. It reads its file once, so that its own cost hides nobody's.
 * It also has the further calls that nvitop and gpustat make, since a missing one costs them an exception. */
#define _GNU_SOURCE
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct hsearch_data table;

__attribute__((constructor)) static void load(void) {
    char line[4096];
    ENTRY *added;
    snprintf(line, sizeof line, "%s/driver", getenv("ACCEL_WIDGET_TEST_ROOT"));
    FILE *file = fopen(line, "r");
    hcreate_r(4093, &table);
    while (fgets(line, sizeof line, file)) {
        char *key = strndup(line, strcspn(line, "\n")), *equals = strchr(key, '=');
        *equals = 0;
        hsearch_r((ENTRY){key, equals + 1}, ENTER, &added, &table);
    }
    fclose(file);
}

static const char *get(const char *scope, const char *key) {
    /* Each call asks once whether to fail, and so here a slow driver takes its time. */
    if (!strcmp(key, "*") && getenv("NVML_MICROSECONDS")) usleep(atoi(getenv("NVML_MICROSECONDS")));
    /* These move, so that no tool can pass off an old answer as a new one. */
    if (!strcmp(key, "load") || !strcmp(key, "power")) {
        static __thread char moving[16];
        sprintf(moving, "%d", key[0] == 'l' ? rand() % 101 : 100000 + rand() % 600000);
        return moving;
    }
    if (!strcmp(key, "used") && getenv("NVML_MOVING_MEMORY")) {
        static __thread char moving[32];
        sprintf(moving, "%lld", (40960LL + rand() % 1024) << 20);
        return moving;
    }
    char wanted[256];
    ENTRY *found;
    stpcpy(stpcpy(stpcpy(wanted, scope), "."), key);
    return hsearch_r((ENTRY){wanted}, FIND, &found, &table) ? found->data : NULL;
}

#define OWN_GET
#include "../tests/rig/nvml.c"

#define FIXED(name, figure) int name(const char *device, unsigned *out) { GUARD(device); *out = figure; return 0; }
#define BY_KIND(name) int name(const char *device, int kind, unsigned *out) { GUARD(device); *out = 1500; return 0; }
#define PAIR(name) int name(const char *device, unsigned *first, unsigned *second) { \
    GUARD(device); *first = *second = 0; return 0; }
FIXED(nvmlDeviceIsMigDeviceHandle, 0)
FIXED(nvmlDeviceGetFanSpeed, 40)
FIXED(nvmlDeviceGetPowerManagementLimit, 700000)
FIXED(nvmlDeviceGetDisplayActive, 0)
FIXED(nvmlDeviceGetDisplayMode, 0)
FIXED(nvmlDeviceGetPersistenceMode, 1)
BY_KIND(nvmlDeviceGetClockInfo)
BY_KIND(nvmlDeviceGetMaxClockInfo)
BY_KIND(nvmlDeviceGetPcieThroughput)
PAIR(nvmlDeviceGetEncoderUtilization)
PAIR(nvmlDeviceGetDecoderUtilization)
PAIR(nvmlDeviceGetDriverModel)
PAIR(nvmlDeviceGetDriverModel_v2)

int nvmlDeviceGetConfComputeMemSizeInfo(const char *device, uint64_t *out) { out[0] = out[1] = 0; return 0; }

struct sample { unsigned pid; uint64_t time; unsigned loads[4]; };
int nvmlDeviceGetProcessUtilization(const char *device, struct sample *out, unsigned *count, uint64_t since) {
    GUARD(device);
    if (out) memset(out, 0, *count * sizeof *out);
    int code = processes(device, "compute", count, (char *)out, sizeof *out);
    return *count ? code : 6;
}
