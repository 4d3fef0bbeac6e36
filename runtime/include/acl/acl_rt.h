// The part of CANN's runtime that programs for HCCL use, on host memory. A
// device is only a number, and a stream is a thread. See docs/guide/hccl.md.
#ifndef MC2_ACL_RT_H
#define MC2_ACL_RT_H

#include "acl/acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

//===----------------------------------------------------------------------===//
// Options
//===----------------------------------------------------------------------===//

typedef enum aclSysParamOpt {
  ACL_OPT_DETERMINISTIC = 0,       ///< The deterministic level, 0 to 3.
  ACL_OPT_ENABLE_DEBUG_KERNEL = 1, ///< Kept, with no effect.
  ACL_OPT_STRONG_CONSISTENCY = 2,  ///< Likewise: level 1 already is.
} aclSysParamOpt;

ACL_FUNC_VISIBILITY aclError aclrtSetSysParamOpt(aclSysParamOpt option,
                                                 int64_t value);
ACL_FUNC_VISIBILITY aclError aclrtGetSysParamOpt(aclSysParamOpt option,
                                                 int64_t *value);

/// Those of the calling thread's context, which beat those of the process.
/// Reading one that has not been set fails.
ACL_FUNC_VISIBILITY aclError aclrtCtxSetSysParamOpt(aclSysParamOpt option,
                                                    int64_t value);
ACL_FUNC_VISIBILITY aclError aclrtCtxGetSysParamOpt(aclSysParamOpt option,
                                                    int64_t *value);

/// The unit of timeouts in AIV mode. CANN has both spellings.
ACL_FUNC_VISIBILITY aclError aclrtGetOpTimeoutInterval(uint64_t *microseconds);
ACL_FUNC_VISIBILITY aclError aclrtGetOpTimeOutInterval(uint64_t *microseconds);

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

typedef enum aclrtRunMode { ACL_DEVICE, ACL_HOST } aclrtRunMode;

ACL_FUNC_VISIBILITY aclError aclrtGetRunMode(aclrtRunMode *mode);
/// MC2_DEVICE_COUNT.
ACL_FUNC_VISIBILITY aclError aclrtGetDeviceCount(uint32_t *count);
/// For the calling thread.
ACL_FUNC_VISIBILITY aclError aclrtSetDevice(int32_t device);
ACL_FUNC_VISIBILITY aclError aclrtGetDevice(int32_t *device);
ACL_FUNC_VISIBILITY aclError aclrtResetDevice(int32_t device);
/// Destroys its contexts, and its streams as aclrtDestroyStreamForce does.
ACL_FUNC_VISIBILITY aclError aclrtResetDeviceForce(int32_t device);
/// Waits for all streams of the calling thread's device.
ACL_FUNC_VISIBILITY aclError aclrtSynchronizeDevice(void);

typedef enum {
  ACL_RT_OVERFLOW_MODE_SATURATION,
  ACL_RT_OVERFLOW_MODE_INFNAN,
  ACL_RT_OVERFLOW_MODE_UNDEF,
} aclrtFloatOverflowMode;

/// Saturation is not supported.
ACL_FUNC_VISIBILITY aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode);
ACL_FUNC_VISIBILITY aclError
aclrtGetDeviceSatMode(aclrtFloatOverflowMode *mode);

/// A context has a device, and options. It owns no streams and no memory.
ACL_FUNC_VISIBILITY aclError aclrtCreateContext(aclrtContext *context,
                                                int32_t device);
ACL_FUNC_VISIBILITY aclError aclrtDestroyContext(aclrtContext context);
ACL_FUNC_VISIBILITY aclError aclrtSetCurrentContext(aclrtContext context);
ACL_FUNC_VISIBILITY aclError aclrtGetCurrentContext(aclrtContext *context);

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// All of these are the same.
typedef enum aclrtMemMallocPolicy {
  ACL_MEM_MALLOC_HUGE_FIRST,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY,
  ACL_MEM_MALLOC_HUGE_FIRST_P2P,
  ACL_MEM_MALLOC_HUGE_ONLY_P2P,
  ACL_MEM_MALLOC_NORMAL_ONLY_P2P,
  ACL_MEM_MALLOC_HUGE1G_ONLY,
  ACL_MEM_MALLOC_HUGE1G_ONLY_P2P,
  ACL_MEM_TYPE_LOW_BAND_WIDTH = 0x100,
  ACL_MEM_TYPE_HIGH_BAND_WIDTH = 0x1000,
} aclrtMemMallocPolicy;

/// And so are all of these.
typedef enum aclrtMemcpyKind {
  ACL_MEMCPY_HOST_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE,
  ACL_MEMCPY_DEFAULT,
} aclrtMemcpyKind;

ACL_FUNC_VISIBILITY aclError aclrtMalloc(void **memory, size_t bytes,
                                         aclrtMemMallocPolicy policy);
ACL_FUNC_VISIBILITY aclError aclrtMallocHost(void **memory, size_t bytes);
ACL_FUNC_VISIBILITY aclError aclrtFree(void *memory);
ACL_FUNC_VISIBILITY aclError aclrtFreeHost(void *memory);

typedef enum {
  ACL_DDR_MEM,
  ACL_HBM_MEM,
  ACL_DDR_MEM_HUGE,
  ACL_DDR_MEM_NORMAL,
  ACL_HBM_MEM_HUGE,
  ACL_HBM_MEM_NORMAL,
  ACL_DDR_MEM_P2P_HUGE,
  ACL_DDR_MEM_P2P_NORMAL,
  ACL_HBM_MEM_P2P_HUGE,
  ACL_HBM_MEM_P2P_NORMAL,
  ACL_HBM_MEM_HUGE1G,
  ACL_HBM_MEM_P2P_HUGE1G,
} aclrtMemAttr;

/// The host's memory, for any kind. All devices share it.
ACL_FUNC_VISIBILITY aclError aclrtGetMemInfo(aclrtMemAttr kind,
                                             size_t *available, size_t *total);

/// `room` is the size of the target. These do not wait for any stream.
ACL_FUNC_VISIBILITY aclError aclrtMemcpy(void *target, size_t room,
                                         const void *source, size_t bytes,
                                         aclrtMemcpyKind kind);
ACL_FUNC_VISIBILITY aclError aclrtMemset(void *target, size_t room,
                                         int32_t value, size_t bytes);

ACL_FUNC_VISIBILITY aclError aclrtMemcpyAsync(void *target, size_t room,
                                              const void *source, size_t bytes,
                                              aclrtMemcpyKind kind,
                                              aclrtStream stream);
ACL_FUNC_VISIBILITY aclError aclrtMemsetAsync(void *target, size_t room,
                                              int32_t value, size_t bytes,
                                              aclrtStream stream);

//===----------------------------------------------------------------------===//
// Virtual memory
//
// It is a device's own, so these fail with ACL_ERROR_RT_FEATURE_NOT_SUPPORT.
//===----------------------------------------------------------------------===//

typedef void *aclrtDrvMemHandle;

typedef enum {
  ACL_MEM_LOCATION_TYPE_HOST,
  ACL_MEM_LOCATION_TYPE_DEVICE,
} aclrtMemLocationType;

typedef enum {
  ACL_MEM_ALLOCATION_TYPE_PINNED,
} aclrtMemAllocationType;

typedef enum {
  ACL_MEM_HANDLE_TYPE_NONE,
} aclrtMemHandleType;

typedef enum {
  ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM,
  ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED,
} aclrtMemGranularityOptions;

typedef struct aclrtMemLocation {
  uint32_t id;
  aclrtMemLocationType type;
} aclrtMemLocation;

typedef struct aclrtPhysicalMemProp {
  aclrtMemHandleType handleType;
  aclrtMemAllocationType allocationType;
  aclrtMemAttr memAttr;
  aclrtMemLocation location;
  uint64_t reserve;
} aclrtPhysicalMemProp;

ACL_FUNC_VISIBILITY aclError aclrtMemGetAllocationGranularity(
    aclrtPhysicalMemProp *kind, aclrtMemGranularityOptions option,
    size_t *bytes);
ACL_FUNC_VISIBILITY aclError
aclrtMallocPhysical(aclrtDrvMemHandle *memory, size_t bytes,
                    const aclrtPhysicalMemProp *kind, uint64_t flags);
ACL_FUNC_VISIBILITY aclError aclrtFreePhysical(aclrtDrvMemHandle memory);
ACL_FUNC_VISIBILITY aclError aclrtReserveMemAddress(void **address,
                                                    size_t bytes,
                                                    size_t alignment,
                                                    void *wanted,
                                                    uint64_t flags);
ACL_FUNC_VISIBILITY aclError aclrtReleaseMemAddress(void *address);
ACL_FUNC_VISIBILITY aclError aclrtMapMem(void *address, size_t bytes,
                                         size_t offset,
                                         aclrtDrvMemHandle memory,
                                         uint64_t flags);
ACL_FUNC_VISIBILITY aclError aclrtUnmapMem(void *address);

//===----------------------------------------------------------------------===//
// Streams
//
// A stream runs its tasks in order, while the caller goes on. A null stream is
// the default one of the calling thread's device.
//===----------------------------------------------------------------------===//

#define ACL_STREAM_FAST_LAUNCH 0x1U
#define ACL_STREAM_FAST_SYNC 0x2U

#define ACL_CONTINUE_ON_FAILURE 0x0U
#define ACL_STOP_ON_FAILURE 0x1U

typedef enum aclrtStreamStatus {
  ACL_STREAM_STATUS_COMPLETE = 0,
  ACL_STREAM_STATUS_NOT_READY = 1,
} aclrtStreamStatus;

ACL_FUNC_VISIBILITY aclError aclrtCreateStream(aclrtStream *stream);
ACL_FUNC_VISIBILITY aclError aclrtCreateStreamWithConfig(aclrtStream *stream,
                                                         uint32_t priority,
                                                         uint32_t flags);
/// Finishes its tasks first.
ACL_FUNC_VISIBILITY aclError aclrtDestroyStream(aclrtStream stream);
/// Drops its tasks. If one of them communicates, that fails on all ranks.
ACL_FUNC_VISIBILITY aclError aclrtDestroyStreamForce(aclrtStream stream);
ACL_FUNC_VISIBILITY aclError
aclrtCtxGetCurrentDefaultStream(aclrtStream *stream);
/// With ACL_STOP_ON_FAILURE, tasks are dropped from a failure until it has been
/// returned.
ACL_FUNC_VISIBILITY aclError aclrtSetStreamFailureMode(aclrtStream stream,
                                                       uint64_t mode);
/// Returns the first error of the tasks since the last such call.
ACL_FUNC_VISIBILITY aclError aclrtSynchronizeStream(aclrtStream stream);
/// -1 is no limit.
ACL_FUNC_VISIBILITY aclError
aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t milliseconds);
ACL_FUNC_VISIBILITY aclError aclrtStreamQuery(aclrtStream stream,
                                              aclrtStreamStatus *status);

//===----------------------------------------------------------------------===//
// Events
//===----------------------------------------------------------------------===//

#define ACL_EVENT_SYNC 0x1U
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 0x2U
#define ACL_EVENT_TIME_LINE 0x8U

typedef enum aclrtEventRecordedStatus {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 1,
} aclrtEventRecordedStatus;

ACL_FUNC_VISIBILITY aclError aclrtCreateEvent(aclrtEvent *event);
ACL_FUNC_VISIBILITY aclError aclrtCreateEventWithFlag(aclrtEvent *event,
                                                      uint32_t flags);
ACL_FUNC_VISIBILITY aclError aclrtCreateEventExWithFlag(aclrtEvent *event,
                                                        uint32_t flags);
ACL_FUNC_VISIBILITY aclError aclrtDestroyEvent(aclrtEvent event);
/// The functions below refer to the record that is the newest when they are
/// called.
ACL_FUNC_VISIBILITY aclError aclrtRecordEvent(aclrtEvent event,
                                              aclrtStream stream);
ACL_FUNC_VISIBILITY aclError aclrtResetEvent(aclrtEvent event,
                                             aclrtStream stream);
ACL_FUNC_VISIBILITY aclError
aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status);
/// These two fail if a task before the record has.
ACL_FUNC_VISIBILITY aclError aclrtSynchronizeEvent(aclrtEvent event);
ACL_FUNC_VISIBILITY aclError aclrtStreamWaitEvent(aclrtStream stream,
                                                  aclrtEvent event);
ACL_FUNC_VISIBILITY aclError aclrtEventElapsedTime(float *milliseconds,
                                                   aclrtEvent start,
                                                   aclrtEvent end);

//===----------------------------------------------------------------------===//
// Graphs
//
// A graph holds the copies, collectives and operators that were put on one
// stream while it was captured. Such a stream refuses events and waits.
//===----------------------------------------------------------------------===//

/// All of these are the same.
typedef enum {
  ACL_MODEL_RI_CAPTURE_MODE_GLOBAL,
  ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
  ACL_MODEL_RI_CAPTURE_MODE_RELAXED,
} aclmdlRICaptureMode;

ACL_FUNC_VISIBILITY aclError aclmdlRICaptureBegin(aclrtStream stream,
                                                  aclmdlRICaptureMode mode);
ACL_FUNC_VISIBILITY aclError aclmdlRICaptureEnd(aclrtStream stream,
                                                aclmdlRI *modelRI);
ACL_FUNC_VISIBILITY aclError aclmdlRIExecuteAsync(aclmdlRI modelRI,
                                                  aclrtStream stream);
ACL_FUNC_VISIBILITY aclError aclmdlRIDestroy(aclmdlRI modelRI);

#ifdef __cplusplus
}
#endif

#endif // MC2_ACL_RT_H
