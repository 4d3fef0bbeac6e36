// Devices, which are only numbers, and their contexts.
#include "runtime/compat/acl/Context.h"
#include "runtime/compat/acl/Registry.h"
#include "runtime/compat/acl/Stream.h"

using namespace mc2::runtime;

static thread_local std::shared_ptr<AclContext> current;

AclContext *mc2::runtime::currentContext() { return current.get(); }

AclContext &mc2::runtime::requireContext() {
  if (!current)
    throw Failure(ACL_ERROR_RT_CONTEXT_NULL,
                  "this thread has not set a device");
  return *current;
}

std::optional<int> mc2::runtime::currentDevice() {
  return current ? std::optional(current->device) : std::nullopt;
}

static int checkDevice(int64_t device) {
  if (int count = deviceCount(); device < 0 || device >= count)
    throw Failure(ACL_ERROR_RT_INVALID_DEVICEID,
                  "the device is {}, but MC2_DEVICE_COUNT is {}", device,
                  count);
  return static_cast<int>(device);
}

static Registry<AclContext> &contexts() {
  static auto &all = *new Registry<AclContext>;
  return all;
}

static std::shared_ptr<AclContext> createContext(int device) {
  auto context = std::make_shared<AclContext>(device);
  context->handle = contexts().add(context);
  return context;
}

static std::shared_ptr<AclContext> defaultContext(int device) {
  auto lock = lockProcessTables();
  static auto &defaults = *new std::map<int, aclrtContext>;
  if (!contexts().find(defaults[device]))
    defaults[device] = createContext(device)->handle;
  return contexts().find(defaults[device]);
}

static std::shared_ptr<AclContext> findContext(aclrtContext handle) {
  if (auto context = contexts().find(required(handle, "context")))
    return context;
  throw Failure(ACL_ERROR_RT_CONTEXT_NULL, "the context {}",
                contexts().explainAbsence(handle));
}

aclError aclrtCreateContext(aclrtContext *context, int32_t device) {
  return guardAcl(__func__, [&] {
    required(context, "context");
    current = createContext(checkDevice(device));
    *context = current->handle;
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return guardAcl(__func__, [&] {
    std::shared_ptr<AclContext> found = findContext(context);
    std::shared_ptr<AclContext> lasting = defaultContext(found->device);
    if (found != lasting)
      contexts().remove(context);
    if (current == found)
      current = lasting;
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return guardAcl(__func__, [&] { current = findContext(context); });
}

aclError aclrtGetCurrentContext(aclrtContext *context) {
  return guardAcl(__func__, [&] {
    *required(context, "context") = requireContext().handle;
  });
}

aclError aclrtGetRunMode(aclrtRunMode *mode) {
  return guardAcl(__func__, [&] { *required(mode, "mode") = ACL_HOST; });
}

const char *aclrtGetSocName() {
  const char *name = nullptr;
  guardAcl(__func__, [&] {
    std::string profile = settingOf("MC2_SOC");
    name = "host";
    for (auto [family, chip] : {std::pair{"ascend950", "Ascend950PR_9579"},
                                {"ascend910_93", "Ascend910_9391"},
                                {"ascend910b", "Ascend910B1"},
                                {"ascend910", "Ascend910A"},
                                {"ascend310p", "Ascend310P3"}})
      if (profile == family)
        name = chip;
  });
  return name;
}

aclError aclrtGetDeviceCount(uint32_t *count) {
  return guardAcl(__func__, [&] { *required(count, "count") = deviceCount(); });
}

aclError aclrtSetDevice(int32_t device) {
  return guardAcl(__func__,
                  [&] { current = defaultContext(checkDevice(device)); });
}

aclError aclrtGetDevice(int32_t *device) {
  return guardAcl(
      __func__, [&] { *required(device, "device") = requireContext().device; });
}

aclError aclrtResetDevice(int32_t device) {
  return guardAcl(__func__, [&] {
    if (currentDevice() == checkDevice(device))
      current.reset();
  });
}

aclError aclrtResetDeviceForce(int32_t device) {
  return guardAcl(__func__, [&] {
    discardStreams(checkDevice(device));
    for (const std::shared_ptr<AclContext> &context : contexts().all())
      if (context->device == device)
        contexts().remove(context->handle);
    if (currentDevice() == device)
      current.reset();
  });
}

aclError aclrtSynchronizeDevice() {
  return guardAcl(__func__,
                  [] { synchronizeStreams(currentDevice().value_or(0)); });
}

aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode) {
  return guardAcl(__func__, [&] {
    if (mode != ACL_RT_OVERFLOW_MODE_INFNAN)
      throw Failure(mode == ACL_RT_OVERFLOW_MODE_SATURATION
                        ? ACL_ERROR_RT_FEATURE_NOT_SUPPORT
                        : ACL_ERROR_RT_PARAM_INVALID,
                    "the mode is {}, but floats always overflow to infinity",
                    static_cast<int>(mode));
  });
}

aclError aclrtGetDeviceSatMode(aclrtFloatOverflowMode *mode) {
  return guardAcl(
      __func__, [&] { *required(mode, "mode") = ACL_RT_OVERFLOW_MODE_INFNAN; });
}
