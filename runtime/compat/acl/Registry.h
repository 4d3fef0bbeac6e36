// Objects behind opaque handles. A handle that is stale, or that comes from
// before a fork, is found to be so and never followed.
#ifndef MC2_RUNTIME_COMPAT_ACL_REGISTRY_H
#define MC2_RUNTIME_COMPAT_ACL_REGISTRY_H

#include "runtime/support/Process.h"

#include <map>
#include <memory>
#include <vector>

namespace mc2::runtime {

/// Make it with `new`: threads may still use its objects while the process
/// exits.
template <typename T>
class Registry {
public:
  void *add(std::shared_ptr<T> object) {
    auto lock = lockProcessTables();
    // Never used twice, unlike an address, and unlike other registries'
    // handles.
    uintptr_t number = (++handlesMade << 32) +
                       (reinterpret_cast<uintptr_t>(this) & UINT32_MAX);
    void *handle =
        reinterpret_cast<void *>(number); // NOLINT(performance-no-int-to-ptr)
    return add(std::move(object), handle);
  }

  void *add(std::shared_ptr<T> object, void *handle) {
    auto lock = lockProcessTables();
    objects[{forkGeneration(), handle}] = std::move(object);
    return handle;
  }

  /// Null if there is none.
  std::shared_ptr<T> find(void *handle) const {
    auto lock = lockProcessTables();
    auto found = objects.find({forkGeneration(), handle});
    return found == objects.end() ? nullptr : found->second;
  }

  std::shared_ptr<T> remove(void *handle) {
    auto lock = lockProcessTables();
    auto node = objects.extract({forkGeneration(), handle});
    return node ? std::move(node.mapped()) : nullptr;
  }

  bool isInherited(void *handle) const {
    auto lock = lockProcessTables();
    for (const auto &[key, object] : objects)
      if (key.second == handle)
        return key.first != forkGeneration();
    return false;
  }

  /// Why `find` gives nothing.
  const char *explainAbsence(void *handle) const {
    return isInherited(handle)
               ? "belongs to the process that this one was forked from"
               : "was never created, or has been destroyed";
  }

  std::vector<std::shared_ptr<T>> all() const {
    auto lock = lockProcessTables();
    std::vector<std::shared_ptr<T>> list;
    for (const auto &[key, object] : objects)
      if (key.first == forkGeneration())
        list.push_back(object);
    return list;
  }

private:
  std::map<std::pair<uint64_t, void *>, std::shared_ptr<T>> objects;
  uintptr_t handlesMade = 0;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_ACL_REGISTRY_H
