#include "runtime/comm/net/FabricLibrary.h"

#include "runtime/support/Error.h"

#include <array>
#include <csignal>
#include <dlfcn.h>

namespace mc2::runtime {

namespace {

/// Libraries that libfabric pulls in install handlers as they are loaded.
class SignalHandlersKept {
public:
  SignalHandlersKept() {
    for (size_t index = 0; index < signals.size(); ++index)
      sigaction(signals[index], nullptr, &saved[index]);
  }
  ~SignalHandlersKept() {
    for (size_t index = 0; index < signals.size(); ++index)
      sigaction(signals[index], &saved[index], nullptr);
  }

private:
  static constexpr std::array signals{SIGINT, SIGTERM, SIGSEGV,
                                      SIGBUS, SIGILL,  SIGABRT};
  std::array<struct sigaction, signals.size()> saved{};
};

} // namespace

template <typename Function>
static void bind(void *handle, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (!function)
    fail(MC2_SYSTEM_ERROR, "libfabric lacks {}", name);
}

static FabricLibrary load() {
  SignalHandlersKept kept;
  void *handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!handle)
    fail(MC2_SYSTEM_ERROR, "a job that spans hosts needs libfabric: {}",
         dlerror());
  FabricLibrary library{};
  bind(handle, "fi_getinfo", library.getInfo);
  bind(handle, "fi_dupinfo", library.copyInfo);
  bind(handle, "fi_freeinfo", library.freeInfo);
  bind(handle, "fi_fabric", library.openFabric);
  bind(handle, "fi_strerror", library.describeError);
  return library;
}

const FabricLibrary &FabricLibrary::get() {
  static const FabricLibrary library = load();
  return library;
}

} // namespace mc2::runtime
