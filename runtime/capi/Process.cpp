// The C API: errors and settings.
#include "runtime/capi/Guard.h"
#include "runtime/settings/Variables.h"
#include "runtime/support/Interruption.h"
#include "runtime/support/Version.h"

using namespace mc2::runtime;

/// Fixed in size, so that it can also report a lack of memory.
static thread_local std::array<char, 2048> lastError;

static mc2_status report(mc2_status status, std::string_view message) noexcept {
  lastError[message.copy(lastError.data(), lastError.size() - 1)] = '\0';
  return status;
}

mc2_status mc2::runtime::reportCurrentError() noexcept {
  try {
    throw;
  } catch (const Error &error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc &) {
    return report(MC2_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return report(MC2_SYSTEM_ERROR, error.what());
  } catch (...) {
    return report(MC2_SYSTEM_ERROR, "a callback threw an exception");
  }
}

const char *mc2_version() { return releaseVersion(); }

const char *mc2_last_error() { return lastError.data(); }

mc2_status mc2_get_setting(const char *name, char *out_value, size_t capacity) {
  return guard([&] {
    const Variable &variable = findVariable(nonNull(name, "name"));
    std::string value = variable.show(variable.scope == Variable::Process
                                          ? loadProcessSettings()
                                          : loadSettings());
    if (value.size() >= capacity)
      reject("{} needs {} bytes, but there is room for {}", name,
             value.size() + 1, capacity);
    std::copy_n(value.c_str(), value.size() + 1,
                nonNull(out_value, "out_value"));
  });
}

void mc2_set_interrupt_check(mc2_interrupt_check check, void *closure) {
  setInterruptCheck(check, closure);
}

mc2_status mc2_set_deterministic_level(int32_t level) {
  return guard([&] { setDeterministicLevel(level); });
}

mc2_status mc2_get_deterministic_level(int32_t *out_level) {
  return guard(
      [&] { *nonNull(out_level, "out_level") = deterministicLevel(); });
}
