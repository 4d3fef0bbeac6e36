// The calling thread's context, which has a device and options.
#ifndef MC2_RUNTIME_COMPAT_ACL_CONTEXT_H
#define MC2_RUNTIME_COMPAT_ACL_CONTEXT_H

#include "runtime/compat/acl/Failure.h"

#include <array>
#include <atomic>
#include <memory>
#include <optional>

namespace mc2::runtime {

struct AclContext {
  static constexpr int64_t notSet = -1;

  int device = 0;
  aclrtContext handle = nullptr;
  /// By aclSysParamOpt.
  std::array<std::atomic<int64_t>, 3> options{notSet, notSet, notSet};
};

/// Null if the thread has set neither a context nor a device.
AclContext *currentContext();
AclContext &requireContext();
std::optional<int> currentDevice();

/// The text that the variable has in effect.
std::string settingOf(const char *name);
int deviceCount();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_ACL_CONTEXT_H
