// Device and host memory, which are the same.
#include "runtime/compat/acl/Stream.h"
#include "runtime/support/Error.h"
#include "runtime/support/Process.h"

#include <fstream>
#include <map>

using namespace mc2::runtime;

/// Lets a second or stray free be an error, as it is in CANN.
static std::map<void *, DeviceMemory> &allocations() {
  static auto &all = *new std::map<void *, DeviceMemory>;
  return all;
}

static DeviceMemory allocate(size_t bytes) {
  try {
    if (bytes <= INT64_MAX / 2)
      return cpuDevice().allocate(static_cast<int64_t>(bytes),
                                  MemoryUse::Tensor);
  } catch (const Error &error) {
    if (error.status() != MC2_OUT_OF_MEMORY)
      throw;
  }
  throw Failure(ACL_ERROR_RT_MEMORY_ALLOCATION, "cannot allocate {} bytes",
                bytes);
}

aclError aclrtMallocHost(void **memory, size_t bytes) {
  return guardAcl("aclrtMalloc", [&] {
    *required(memory, "the address for the result") = nullptr;
    if (bytes == 0)
      throw Failure(ACL_ERROR_INVALID_PARAM, "the size is 0");
    DeviceMemory block = allocate(bytes);
    auto lock = lockProcessTables();
    allocations().emplace(block.data(), block);
    *memory = block.data();
  });
}

aclError aclrtMalloc(void **memory, size_t bytes, aclrtMemMallocPolicy) {
  return aclrtMallocHost(memory, bytes);
}

aclError aclrtFree(void *memory) {
  return guardAcl(__func__, [&] {
    auto lock = lockProcessTables();
    auto block = allocations().extract(memory);
    // Freeing a large block is slow, so it comes after the lock.
    lock.unlock();
    if (!block)
      throw Failure(ACL_ERROR_INVALID_PARAM, "{} is not allocated", memory);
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

static void checkCopy(void *target, size_t room, const void *source,
                      size_t bytes) {
  checkTarget(target, room, bytes);
  if (bytes != 0)
    required(source, "the source");
}

aclError aclrtMemcpy(void *target, size_t room, const void *source,
                     size_t bytes, aclrtMemcpyKind) {
  return guardAcl(__func__, [&] {
    checkCopy(target, room, source, bytes);
    cpuDevice().copy(target, source, bytes);
  });
}

aclError aclrtMemset(void *target, size_t room, int32_t value, size_t bytes) {
  return guardAcl(__func__, [&] {
    checkTarget(target, room, bytes);
    cpuDevice().fill(target, static_cast<std::byte>(value), bytes);
  });
}

static void launch(aclrtStream stream, const std::function<void()> &task) {
  Launcher launcher = [task](aclrtStream target) {
    findStream(target)->launch([task] {
      if (!mc2_acl_is_dropped())
        task();
    });
    return ACL_SUCCESS;
  };
  if (!mc2_acl_capture(stream, launcher))
    launcher(stream);
}

aclError aclrtMemcpyAsync(void *target, size_t room, const void *source,
                          size_t bytes, aclrtMemcpyKind, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    checkCopy(target, room, source, bytes);
    launch(stream, [=] { cpuDevice().copy(target, source, bytes); });
  });
}

aclError aclrtMemsetAsync(void *target, size_t room, int32_t value,
                          size_t bytes, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    checkTarget(target, room, bytes);
    launch(stream, [=] {
      cpuDevice().fill(target, static_cast<std::byte>(value), bytes);
    });
  });
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t *available, size_t *total) {
  return guardAcl(__func__, [&] {
    // sysinfo would count the page cache as taken.
    std::map<std::string, size_t> kibibytes;
    std::ifstream file("/proc/meminfo");
    for (std::string key, rest; file >> key; std::getline(file, rest))
      file >> kibibytes[key];
    *required(available, "free") = kibibytes.at("MemAvailable:") << 10;
    *required(total, "total") = kibibytes.at("MemTotal:") << 10;
  });
}
