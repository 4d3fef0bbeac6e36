// What stands behind an aclTensor and its companions.
#ifndef MC2_RUNTIME_COMPAT_ACLNN_HANDLES_H
#define MC2_RUNTIME_COMPAT_ACLNN_HANDLES_H

#include "aclnn/aclnn_base.h"
#include "runtime/compat/acl/Failure.h"
#include "runtime/compat/acl/Registry.h"
#include "runtime/compat/operators/Call.h"

namespace mc2::cann {

struct Descriptor {
  Tensor view;
  aclFormat format;
  Shape storageSizes;
};

/// Returns 0, or reports what `body` throws and returns CANN's status for it.
aclnnStatus guardAclnn(const char *function,
                       const std::function<void()> &body) noexcept;

template <typename T>
T *needed(T *pointer, std::string_view name) {
  if (!pointer)
    throw MissingArgument(fmt::format("{} is null", name));
  return pointer;
}

/// The objects of type T behind handles of one kind.
template <typename Handle, typename T>
struct Handles {
  static runtime::Registry<T> &all() {
    static auto &registry = *new runtime::Registry<T>;
    return registry;
  }
  static Handle *add(std::shared_ptr<T> object) {
    return static_cast<Handle *>(all().add(std::move(object)));
  }
  static std::shared_ptr<T> find(const Handle *handle, std::string_view name) {
    void *key = const_cast<Handle *>(needed(handle, name));
    if (std::shared_ptr<T> object = all().find(key))
      return object;
    runtime::reject("{} {}", name, all().explainAbsence(key));
  }
  /// Null does no harm.
  static void remove(const Handle *handle) {
    if (handle && find(handle, "the handle"))
      all().remove(const_cast<Handle *>(handle));
  }
};

using Tensors = Handles<aclTensor, Descriptor>;
using TensorLists = Handles<aclTensorList, std::vector<const aclTensor *>>;
using IntArrays = Handles<aclIntArray, Shape>;

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_ACLNN_HANDLES_H
