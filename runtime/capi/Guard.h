// What the files of the C API share. No exception gets past them.
#ifndef MC2_RUNTIME_CAPI_GUARD_H
#define MC2_RUNTIME_CAPI_GUARD_H

#include "runtime/comm/Communicator.h"

struct mc2_comm : mc2::runtime::Communicator {
  using Communicator::Communicator;
};

namespace mc2::runtime {

/// Keeps the exception being handled for mc2_last_error.
mc2_status reportCurrentError() noexcept;

template <typename Body>
mc2_status guard(Body body) noexcept {
  try {
    body();
    return MC2_OK;
  } catch (...) {
    return reportCurrentError();
  }
}

template <typename T>
std::span<T> toSpan(T *items, int32_t count, std::string_view name) {
  if (count < 0)
    reject("the number of {} is {}", name, count);
  return {count == 0 ? items : nonNull(items, name),
          static_cast<size_t>(count)};
}

/// Runs checks that come before a call. If they fail, so does `comm`, unless it
/// is null: its other ranks would wait.
template <typename Checks>
void checkForAll(Communicator *comm, Checks checks) {
  try {
    checks();
  } catch (...) {
    if (comm)
      comm->abort(currentError());
    throw;
  }
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_CAPI_GUARD_H
