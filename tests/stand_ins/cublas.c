/* A cuBLAS whose initialisation returns STAND_IN_CUBLAS_STATUS, by default NOT_INITIALIZED. */
#include <stdlib.h>

int cublasCreate_v2(void **handle) {
    const char *status = getenv("STAND_IN_CUBLAS_STATUS");
    return status ? atoi(status) : 1;
}
