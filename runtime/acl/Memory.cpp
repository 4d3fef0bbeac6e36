// Device and host memory, which are the same.
#include "runtime/acl/Stream.h"
#include "runtime/support/Process.h"

#include <cstdlib>
#include <cstring>
#include <set>

using namespace mc2::runtime;

/// Lets a second or stray free be an error, as it is in CANN.
static std::set<void *> &allocations() {
  static auto &all = *new std::set<void *>;
  return all;
}

aclError aclrtMallocHost(void **memory, size_t bytes) {
  return guardAcl("aclrtMalloc", [&] {
    *required(memory, "the address for the result") = nullptr;
    if (bytes == 0)
      throw Failure(ACL_ERROR_INVALID_PARAM, "the size is 0");
    if (posix_memalign(memory, 64, bytes) != 0)
      throw Failure(ACL_ERROR_RT_MEMORY_ALLOCATION, "cannot allocate {} bytes",
                    bytes);
    auto lock = lockProcessTables();
    allocations().insert(*memory);
  });
}

aclError aclrtMalloc(void **memory, size_t bytes, aclrtMemMallocPolicy) {
  return aclrtMallocHost(memory, bytes);
}

aclError aclrtFree(void *memory) {
  return guardAcl(__func__, [&] {
    if (auto lock = lockProcessTables(); allocations().erase(memory) == 0)
      throw Failure(ACL_ERROR_INVALID_PARAM, "{} is not allocated", memory);
    std::free(memory);
  });
}

aclError aclrtFreeHost(void *memory) { return aclrtFree(memory); }

static void checkTarget(void *target, size_t room, size_t bytes) {
  if (bytes > room)
    throw Failure(ACL_ERROR_INVALID_PARAM,
                  "{} bytes do not fit in a target of {}", bytes, room);
  if (bytes != 0)
    required(target, "the target");
}

static auto copyTask(void *target, size_t room, const void *source,
                     size_t bytes) {
  checkTarget(target, room, bytes);
  if (bytes != 0)
    required(source, "the source");
  return [=] {
    if (bytes != 0)
      std::memmove(target, source, bytes);
  };
}

static auto fillTask(void *target, size_t room, int32_t value, size_t bytes) {
  checkTarget(target, room, bytes);
  return [=] {
    std::fill_n(static_cast<char *>(target), bytes, static_cast<char>(value));
  };
}

aclError aclrtMemcpy(void *target, size_t room, const void *source,
                     size_t bytes, aclrtMemcpyKind) {
  return guardAcl(__func__, [&] { copyTask(target, room, source, bytes)(); });
}

aclError aclrtMemset(void *target, size_t room, int32_t value, size_t bytes) {
  return guardAcl(__func__, [&] { fillTask(target, room, value, bytes)(); });
}

aclError aclrtMemcpyAsync(void *target, size_t room, const void *source,
                          size_t bytes, aclrtMemcpyKind, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    findStream(stream)->launch(copyTask(target, room, source, bytes));
  });
}

aclError aclrtMemsetAsync(void *target, size_t room, int32_t value,
                          size_t bytes, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    findStream(stream)->launch(fillTask(target, room, value, bytes));
  });
}
