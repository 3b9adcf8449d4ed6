// Takes the place of libcuda.so.1, for the few questions that the Python side asks of the driver.
#include <cuda.h>

#include <cstdio>

#include "cards.h"

CUresult cuInit(unsigned) { return emulator::cards().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = emulator::driver_version(), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = int(emulator::cards().size()), CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int number) {
    *device = number;
    return size_t(number) < emulator::cards().size() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, length, "%s", emulator::cards().at(device).name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    const cudaDeviceProp card = emulator::cards().at(device);
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = card.major, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = card.minor, CUDA_SUCCESS;
        default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}
