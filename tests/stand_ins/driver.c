/* A stand-in for libcuda.so.1 and libnvidia-ml.so.1. It answers questions and computes nothing.
 * STAND_IN_* variables choose its answers. */
#include <stdio.h>
#include <stdlib.h>

static int setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value ? atoi(value) : otherwise;
}

int cuInit(unsigned flags) { return setting("STAND_IN_INIT_STATUS", 0); }
int cuDriverGetVersion(int *version) { *version = setting("STAND_IN_CUDA", 12020); return 0; }
int cuDeviceGetCount(int *count) { *count = setting("STAND_IN_GPUS", 1); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in"); return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = setting("STAND_IN_CAPABILITY", 80);
    *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 0;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) { *context = context; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = 1; return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxGetCurrent(void **context) { *context = context; return 0; }

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = (size_t)setting("STAND_IN_FREE_MIB", 40000) << 20;
    *total = (size_t)40960 << 20;
    return 0;
}

int nvmlInit_v2(void) { return 0; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    const char *value = getenv("STAND_IN_DRIVER");
    snprintf(version, size, "%s", value ? value : "535.104.05");
    return 0;
}
