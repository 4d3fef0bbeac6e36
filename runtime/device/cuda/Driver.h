// The part of NVIDIA's driver API that the runtime uses. It is declared here
// and loaded on first use, so that nothing of CUDA is needed without a card.
#ifndef MC2_RUNTIME_DEVICE_CUDA_DRIVER_H
#define MC2_RUNTIME_DEVICE_CUDA_DRIVER_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace mc2::runtime::cuda {

/// CUDA 12.0 brought cuStreamGetId.
inline constexpr int leastDriverVersion = 12000;

/// A CUresult. Only those that the runtime tells apart have a name here.
enum class Result : int {
  Success = 0,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  UnsupportedPtxVersion = 222,
  NotReady = 600,
  PeerAccessAlreadyEnabled = 704,
  StreamCaptureImplicit = 906,
};

enum class DeviceAttribute : int {
  MultiprocessorCount = 16,
  ComputeCapabilityMajor = 75,
  ComputeCapabilityMinor = 76,
};
enum class PointerAttribute : int {
  MemoryType = 2,
  IsManaged = 8,
  DeviceOrdinal = 9,
};
enum class FunctionAttribute : int { MaxDynamicSharedBytes = 8 };
enum class JitOption : int { ErrorLog = 5, ErrorLogBytes = 6 };

inline constexpr unsigned memoryTypeDevice = 2;
inline constexpr unsigned streamNonBlocking = 1;
inline constexpr unsigned eventDisableTiming = 2;
inline constexpr unsigned ipcLazyEnablePeerAccess = 1;
inline constexpr int tensorMapWords = 2, tensorMapSwizzle128 = 3,
                     tensorMapPromotion128 = 2;

using ContextHandle = struct OpaqueContext *;
using StreamHandle = struct OpaqueStream *;
using EventHandle = struct OpaqueEvent *;
using ModuleHandle = struct OpaqueModule *;
using FunctionHandle = struct OpaqueFunction *;
using IpcHandle = std::array<char, 64>;
struct alignas(64) TensorMap {
  std::array<std::byte, 128> opaque;
};

// Each function's name without "cu", the suffix of its symbol, and its
// parameters. A CUdeviceptr has 64 bits and travels as a pointer does.
#define MC2_CUDA_FUNCTIONS(F)                                                  \
  F(Init, , unsigned)                                                          \
  F(GetErrorName, , Result, const char **)                                     \
  F(GetErrorString, , Result, const char **)                                   \
  F(DeviceGetCount, , int *)                                                   \
  F(DeviceGet, , int *, int)                                                   \
  F(DeviceGetName, , char *, int, int)                                         \
  F(DeviceGetAttribute, , int *, DeviceAttribute, int)                         \
  F(DeviceCanAccessPeer, , int *, int, int)                                    \
  F(DevicePrimaryCtxRetain, , ContextHandle *, int)                            \
  F(CtxPushCurrent, _v2, ContextHandle)                                        \
  F(CtxPopCurrent, _v2, ContextHandle *)                                       \
  F(CtxSynchronize, , void)                                                    \
  F(CtxEnablePeerAccess, , ContextHandle, unsigned)                            \
  F(MemGetInfo, _v2, size_t *, size_t *)                                       \
  F(MemAlloc, _v2, void **, size_t)                                            \
  F(MemFree, _v2, void *)                                                      \
  F(MemHostAlloc, , void **, size_t, unsigned)                                 \
  F(MemFreeHost, , void *)                                                     \
  F(MemcpyAsync, , void *, const void *, size_t, StreamHandle)                 \
  F(MemsetD8Async, , void *, unsigned char, size_t, StreamHandle)              \
  F(PointerGetAttributes, , unsigned, PointerAttribute *, void **,             \
    const void *)                                                              \
  F(IpcGetMemHandle, , IpcHandle *, void *)                                    \
  F(IpcOpenMemHandle, _v2, void **, IpcHandle, unsigned)                       \
  F(IpcCloseMemHandle, , void *)                                               \
  F(StreamCreate, , StreamHandle *, unsigned)                                  \
  F(StreamDestroy, _v2, StreamHandle)                                          \
  F(StreamGetId, , StreamHandle, unsigned long long *)                         \
  F(StreamIsCapturing, , StreamHandle, int *)                                  \
  F(StreamSynchronize, , StreamHandle)                                         \
  F(StreamWaitEvent, , StreamHandle, EventHandle, unsigned)                    \
  F(EventCreate, , EventHandle *, unsigned)                                    \
  F(EventDestroy, _v2, EventHandle)                                            \
  F(EventRecord, , EventHandle, StreamHandle)                                  \
  F(EventQuery, , EventHandle)                                                 \
  F(EventSynchronize, , EventHandle)                                           \
  F(ModuleLoadDataEx, , ModuleHandle *, const void *, unsigned, JitOption *,   \
    void **)                                                                   \
  F(ModuleGetFunction, , FunctionHandle *, ModuleHandle, const char *)         \
  F(FuncSetAttribute, , FunctionHandle, FunctionAttribute, int)                \
  F(TensorMapEncodeTiled, , TensorMap *, int, unsigned, const void *,          \
    const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *,    \
    int, int, int, int)                                                        \
  F(LaunchKernel, , FunctionHandle, unsigned, unsigned, unsigned, unsigned,    \
    unsigned, unsigned, unsigned, StreamHandle, void **, void **)

struct Driver {
#define MC2_CUDA_DECLARE(name, suffix, ...) Result (*cu##name)(__VA_ARGS__);
  MC2_CUDA_FUNCTIONS(MC2_CUDA_DECLARE)
#undef MC2_CUDA_DECLARE

  /// 12040 stands for CUDA 12.4.
  int version;
  /// At least 1.
  int deviceCount;
};

/// Loads and initialises the driver if need be. Fails if there is none, if it
/// is too old or finds no card, and in a process forked after it was started.
const Driver &driver();
/// Whether driver() has succeeded, in this very process.
bool isDriverUsable();

/// "12.4".
std::string describeVersion(int version);
/// "CUDA_ERROR_OUT_OF_MEMORY (out of memory)".
std::string describe(Result result);
/// Fails with "cannot <action>: <the result's name and text>".
[[noreturn]] void failWith(Result result, std::string_view action);
inline void check(Result result, std::string_view action) {
  if (result != Result::Success)
    failWith(result, action);
}

struct Residence {
  int ordinal;
  /// The host can use managed memory too.
  bool isManaged;
};
/// The card whose memory this is, if any. It neither loads nor initialises the
/// driver, since such memory exists only once the program has done both.
std::optional<Residence> findResidence(const void *address);
/// Whether anything in this process has loaded the driver. Another library's
/// load may take a few milliseconds to show.
bool isDriverLoaded();

} // namespace mc2::runtime::cuda

#endif // MC2_RUNTIME_DEVICE_CUDA_DRIVER_H
