/* NVIDIA's driver without a GPU: device memory is host memory, and a download lands only on synchronising.
 * The tests compile it against the real cuda.h, which checks every name, prototype and constant. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char the_context, the_stream;
static int initialised;
static _Thread_local CUcontext current;
static struct { void *host; CUdeviceptr device; size_t size; } pending;

#define NEEDS_CONTEXT if (current != (CUcontext)&the_context) return CUDA_ERROR_INVALID_CONTEXT
#define NEEDS_STREAM NEEDS_CONTEXT; if (stream != (CUstream)&the_stream) return CUDA_ERROR_INVALID_HANDLE

CUresult cuInit(unsigned flags) {
    if (getenv("STAND_IN_NO_DEVICE")) return CUDA_ERROR_NO_DEVICE;
    initialised = !flags;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = 12060;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, length, "%s", getenv("STAND_IN_GPU") ? getenv("STAND_IN_GPU") : "Stand-in");
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = 8;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = 7;
    else return CUDA_ERROR_INVALID_VALUE;
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)&the_context;
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    NEEDS_CONTEXT;
    *stream = (CUstream)&the_stream;
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    NEEDS_STREAM;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    NEEDS_CONTEXT;
    *address = (CUdeviceptr)calloc(1, size);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    free((void *)address);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr device, const void *host, size_t size, CUstream stream) {
    NEEDS_STREAM;
    memcpy((void *)device, host, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *host, CUdeviceptr device, size_t size, CUstream stream) {
    NEEDS_STREAM;
    pending.host = host, pending.device = device, pending.size = size;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    NEEDS_STREAM;
    memcpy(pending.host, (void *)pending.device, pending.size);
    return CUDA_SUCCESS;
}
