// Initialisation, errors, options and devices.
#include "mc2/runtime.h"
#include "runtime/compat/acl/Stream.h"
#include "runtime/settings/Profile.h"
#include "runtime/support/Log.h"
#include "runtime/support/Text.h"

using namespace mc2::runtime;

static thread_local std::array<char, 2048> recentError;

void mc2_acl_report(const char *function, const char *message) {
  recentError[std::string_view(message).copy(recentError.data(),
                                             recentError.size() - 1)] = '\0';
  if (function && isLogged(LogLevel::Error))
    writeLogLine(LogLevel::Error, {function, ": ", message});
}

const char *aclGetRecentErrMsg() {
  return recentError[0] ? recentError.data() : nullptr;
}

static void check(mc2_status status, int code = ACL_ERROR_INVALID_PARAM) {
  if (status != MC2_OK)
    throw Failure(code, "{}", mc2_last_error());
}

static int deviceCount() {
  std::array<char, 16> text{};
  check(mc2_get_setting("MC2_DEVICE_COUNT", text.data(), text.size()));
  return std::stoi(text.data());
}

aclError aclInit(const char *) {
  return guardAcl(__func__, [] { deviceCount(); });
}

aclError aclFinalize() {
  return guardAcl(__func__, [] { synchronizeStreams(std::nullopt); });
}

//===----------------------------------------------------------------------===//
// Options
//===----------------------------------------------------------------------===//

static std::atomic<bool> debugKernel, strongConsistency;

static std::atomic<bool> &switchOf(aclSysParamOpt option) {
  if (option != ACL_OPT_ENABLE_DEBUG_KERNEL &&
      option != ACL_OPT_STRONG_CONSISTENCY)
    throw Failure(ACL_ERROR_INVALID_PARAM, "there is no option {}",
                  static_cast<int>(option));
  return option == ACL_OPT_ENABLE_DEBUG_KERNEL ? debugKernel
                                               : strongConsistency;
}

aclError aclrtSetSysParamOpt(aclSysParamOpt option, int64_t value) {
  return guardAcl(__func__, [&] {
    std::atomic<bool> *flag =
        option == ACL_OPT_DETERMINISTIC ? nullptr : &switchOf(option);
    if (int64_t most = flag ? 1 : 3; value < 0 || value > most)
      throw Failure(ACL_ERROR_RT_PARAM_INVALID,
                    "the value is {}, but must be from 0 to {}", value, most);
    // Levels 1 and 2 run the same kernels, so strong consistency asks for
    // nothing more.
    if (flag)
      *flag = value != 0;
    else
      check(mc2_set_deterministic_level(static_cast<int32_t>(value)));
  });
}

aclError aclrtGetSysParamOpt(aclSysParamOpt option, int64_t *value) {
  return guardAcl(__func__, [&] {
    int32_t current = 0;
    if (option == ACL_OPT_DETERMINISTIC)
      check(mc2_get_deterministic_level(&current));
    else
      current = switchOf(option);
    *required(value, "value") = current;
  });
}

aclError aclrtGetOpTimeoutInterval(uint64_t *microseconds) {
  return guardAcl(__func__, [&] {
    *required(microseconds, "interval") = aivTimeoutInterval.count();
  });
}

aclError aclrtGetOpTimeOutInterval(uint64_t *microseconds) {
  return aclrtGetOpTimeoutInterval(microseconds);
}

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

std::optional<int> &mc2::runtime::currentDevice() {
  thread_local std::optional<int> device;
  return device;
}

static int checkDevice(int64_t device) {
  if (int count = deviceCount(); device < 0 || device >= count)
    throw Failure(ACL_ERROR_RT_INVALID_DEVICEID,
                  "the device is {}, but MC2_DEVICE_COUNT is {}", device,
                  count);
  return static_cast<int>(device);
}

static int requireDevice() {
  std::optional<int> device = currentDevice();
  if (!device)
    throw Failure(ACL_ERROR_RT_CONTEXT_NULL,
                  "this thread has not set a device");
  return *device;
}

aclError aclrtGetRunMode(aclrtRunMode *mode) {
  return guardAcl(__func__, [&] { *required(mode, "mode") = ACL_HOST; });
}

aclError aclrtGetDeviceCount(uint32_t *count) {
  return guardAcl(__func__, [&] { *required(count, "count") = deviceCount(); });
}

aclError aclrtSetDevice(int32_t device) {
  return guardAcl(__func__, [&] { currentDevice() = checkDevice(device); });
}

aclError aclrtGetDevice(int32_t *device) {
  return guardAcl(__func__,
                  [&] { *required(device, "device") = requireDevice(); });
}

aclError aclrtResetDevice(int32_t device) {
  return guardAcl(__func__, [&] {
    if (currentDevice() == checkDevice(device))
      currentDevice().reset();
  });
}

aclError aclrtSynchronizeDevice() {
  return guardAcl(__func__,
                  [] { synchronizeStreams(currentDevice().value_or(0)); });
}

/// A context is the address of its device's byte here.
static std::array<char, 128> contexts;

static int deviceOf(aclrtContext context) {
  return checkDevice(reinterpret_cast<intptr_t>(required(context, "context")) -
                     reinterpret_cast<intptr_t>(contexts.data()));
}

aclError aclrtCreateContext(aclrtContext *context, int32_t device) {
  return guardAcl(__func__, [&] {
    *required(context, "context") = &contexts.at(checkDevice(device));
    currentDevice() = device;
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return guardAcl(__func__, [&] { deviceOf(context); });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return guardAcl(__func__, [&] { currentDevice() = deviceOf(context); });
}

aclError aclrtGetCurrentContext(aclrtContext *context) {
  return guardAcl(__func__, [&] {
    *required(context, "context") = &contexts.at(requireDevice());
  });
}
