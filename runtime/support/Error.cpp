#include "runtime/support/Error.h"

#include <cerrno>
#include <system_error>

namespace mc2::runtime {

void failWithErrno(std::string_view action, mc2_status status) {
  int code = errno;
  fail(code == ENOMEM ? MC2_OUT_OF_MEMORY : status, "cannot {}: {}", action,
       std::generic_category().message(code));
}

Error currentError() {
  try {
    throw;
  } catch (const Error &error) {
    return error;
  } catch (const std::bad_alloc &) {
    return {MC2_OUT_OF_MEMORY, "out of memory"};
  } catch (const std::exception &error) {
    return {MC2_SYSTEM_ERROR, error.what()};
  }
}

} // namespace mc2::runtime
