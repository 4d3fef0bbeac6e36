// The driver API for the names of results.
#include "test/cuda/driver/api/Driver.h"

namespace standin {
namespace {

struct Description {
  Result result;
  const char *name, *text;
};

constexpr Description descriptions[] = {
    {Result::Success, "CUDA_SUCCESS", "no error"},
    {Result::InvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {Result::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {Result::NotInitialized, "CUDA_ERROR_NOT_INITIALIZED",
     "initialization error"},
    {Result::NoDevice, "CUDA_ERROR_NO_DEVICE",
     "no CUDA-capable device is detected"},
    {Result::InvalidDevice, "CUDA_ERROR_INVALID_DEVICE",
     "invalid device ordinal"},
    {Result::InvalidContext, "CUDA_ERROR_INVALID_CONTEXT",
     "invalid device context"},
    {Result::NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU",
     "no kernel image is available for execution on the device"},
    {Result::InvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX was refused"},
    {Result::UnsupportedPtxVersion, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
     "the PTX is newer than the driver"},
    {Result::OperatingSystem, "CUDA_ERROR_OPERATING_SYSTEM",
     "a system call failed"},
    {Result::InvalidHandle, "CUDA_ERROR_INVALID_HANDLE",
     "invalid resource handle"},
    {Result::NotFound, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {Result::NotReady, "CUDA_ERROR_NOT_READY", "device not ready"},
    {Result::IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS",
     "an illegal memory access was encountered"},
    {Result::PeerAccessAlreadyEnabled, "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
     "peer access is already enabled"},
    {Result::HostMemoryAlreadyRegistered,
     "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
     "the memory is already registered"},
    {Result::HostMemoryNotRegistered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
     "the memory is not registered"},
    {Result::MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS",
     "misaligned address"},
    {Result::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED",
     "unspecified launch failure"},
    {Result::NotSupported, "CUDA_ERROR_NOT_SUPPORTED",
     "operation not supported"},
};

Result describe(Result result, const char *Description::*field,
                const char **text) {
  *text = nullptr;
  for (const Description &description : descriptions)
    if (description.result == result)
      *text = description.*field;
  return *text ? Result::Success : Result::InvalidValue;
}

} // namespace

STANDIN_API cuGetErrorName(Result result, const char **name) {
  return describe(result, &Description::name, name);
}

STANDIN_API cuGetErrorString(Result result, const char **text) {
  return describe(result, &Description::text, text);
}

} // namespace standin
