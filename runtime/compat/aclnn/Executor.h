// A call of an operator that has been checked, and can be put on a stream.
#ifndef MC2_RUNTIME_COMPAT_ACLNN_EXECUTOR_H
#define MC2_RUNTIME_COMPAT_ACLNN_EXECUTOR_H

#include "mc2/aclnn.h"
#include "runtime/compat/aclnn/Handles.h"
#include "runtime/compat/operators/Operators.h"

#include <map>

namespace mc2::cann {

/// The memory of each tensor in a call.
using Storages = std::map<const aclTensor *, std::shared_ptr<Storage>>;

/// Takes the arguments of a first phase. It keeps none of the caller's
/// pointers.
class Arguments {
public:
  Arguments();

  void add(const char *name, const aclTensor *tensor);
  /// `name` is then their number, and they are `name[0]` and so on.
  void add(const char *name, const aclTensorList *list);
  void add(const char *name, const aclIntArray *list);
  void add(const char *name, const char *text);
  void add(const char *name, std::integral auto number) {
    call.add(name, int64_t{number});
  }
  void add(const char *name, std::floating_point auto number) {
    call.add(name, double{number});
  }
  Tensor take(const char *name, const aclTensor *tensor);

  Call call;
  Storages storages;
};

/// The first phase. `function` is the name of the second. Without `check`, the
/// operator is not supported.
aclnnStatus prepare(const char *function,
                    const std::function<Task(Call &)> &check,
                    uint64_t *workspaceSize, aclOpExecutor **executor,
                    const std::function<void(Arguments &)> &addArguments);

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_ACLNN_EXECUTOR_H
