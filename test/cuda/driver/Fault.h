// How any part of the stand-in fails. The API turns a fault into its result.
#ifndef MC2_TEST_CUDA_DRIVER_FAULT_H
#define MC2_TEST_CUDA_DRIVER_FAULT_H

#include <fmt/format.h>

#include <string>

namespace standin {

/// The values of CUresult that the stand-in gives.
enum class Result {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  UnsupportedPtxVersion = 222,
  OperatingSystem = 304,
  InvalidHandle = 400,
  NotFound = 500,
  NotReady = 600,
  IllegalAddress = 700,
  PeerAccessAlreadyEnabled = 704,
  HostMemoryAlreadyRegistered = 712,
  HostMemoryNotRegistered = 713,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  NotSupported = 801,
};

struct Fault {
  Result result;
  /// This is printed, unless it is empty because a correct program may get the
  /// result too.
  std::string message = {};
};

template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void
fail(Result result, fmt::format_string<Args...> format, Args... args) {
  throw Fault{result, fmt::vformat(format, fmt::make_format_args(args...))};
}

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_FAULT_H
