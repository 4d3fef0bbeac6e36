// Initialisation, errors and options.
#include "mc2/runtime.h"
#include "runtime/compat/acl/Context.h"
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

std::string mc2::runtime::settingOf(const char *name) {
  std::array<char, 32> text{};
  check(mc2_get_setting(name, text.data(), text.size()));
  return text.data();
}

int mc2::runtime::deviceCount() {
  return std::stoi(settingOf("MC2_DEVICE_COUNT"));
}

int32_t mc2_acl_get_device() { return currentDevice().value_or(-1); }

aclError aclInit(const char *) {
  return guardAcl(__func__, [] { deviceCount(); });
}

aclError aclFinalize() {
  return guardAcl(__func__, [] { synchronizeStreams(std::nullopt); });
}

/// Those of the process. The runtime has its level, and the rest have no
/// effect: levels 1 and 2 run the same kernels.
static std::array<std::atomic<int64_t>, 3> options;

static size_t checkOption(aclSysParamOpt option, int64_t value = 0) {
  if (static_cast<size_t>(option) >= options.size())
    throw Failure(ACL_ERROR_INVALID_PARAM, "there is no option {}",
                  static_cast<int>(option));
  if (int64_t most = option == ACL_OPT_DETERMINISTIC ? 3 : 1;
      value < 0 || value > most)
    throw Failure(ACL_ERROR_RT_PARAM_INVALID,
                  "the value is {}, but must be from 0 to {}", value, most);
  return option;
}

aclError aclrtSetSysParamOpt(aclSysParamOpt option, int64_t value) {
  return guardAcl(__func__, [&] {
    options[checkOption(option, value)] = value;
    if (option == ACL_OPT_DETERMINISTIC)
      check(mc2_set_deterministic_level(static_cast<int32_t>(value)));
  });
}

aclError aclrtGetSysParamOpt(aclSysParamOpt option, int64_t *value) {
  return guardAcl(__func__, [&] {
    auto current = static_cast<int32_t>(options[checkOption(option)]);
    if (option == ACL_OPT_DETERMINISTIC)
      check(mc2_get_deterministic_level(&current));
    *required(value, "value") = current;
  });
}

aclError aclrtCtxSetSysParamOpt(aclSysParamOpt option, int64_t value) {
  return guardAcl(__func__, [&] {
    requireContext().options[checkOption(option, value)] = value;
  });
}

aclError aclrtCtxGetSysParamOpt(aclSysParamOpt option, int64_t *value) {
  return guardAcl(__func__, [&] {
    int64_t current = requireContext().options[checkOption(option)];
    if (current == AclContext::notSet)
      throw Failure::logged(
          ACL_ERROR_RT_SYSPARAMOPT_NOT_SET,
          "the context has no value of its own for the option");
    *required(value, "value") = current;
  });
}

aclError mc2_acl_get_level(int32_t *level) {
  return guardAcl("reading the deterministic level", [&] {
    AclContext *context = currentContext();
    *level = static_cast<int32_t>(
        context ? context->options[ACL_OPT_DETERMINISTIC].load()
                : AclContext::notSet);
    if (*level == AclContext::notSet)
      check(mc2_get_deterministic_level(level));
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
