/* Preloaded over CUDA 11's runtime, this makes torch believe that it has one sm_80 GPU. */
#include <string.h>

/* Offsets in CUDA 11's cudaDeviceProp. */
enum { PROPERTIES_SIZE = 728, MAJOR_OFFSET = 360 };

int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaSetDevice(int device) { return 0; }
int cudaGetLastError(void) { return 0; }
int cudaDriverGetVersion(int *version) { *version = 12020; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }

int cudaGetDeviceProperties(char *properties, int device) {
    memset(properties, 0, PROPERTIES_SIZE);
    strcpy(properties, "Stand-in");
    *(int *)(properties + MAJOR_OFFSET) = 8;
    return 0;
}
