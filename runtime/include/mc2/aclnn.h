// What the headers of `ops-compile --aclnn` call. Programs need none of it.
#ifndef MC2_ACLNN_H
#define MC2_ACLNN_H

#include "aclnn/aclnn_base.h"
#include "mc2/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mc2_aclnn_argument {
  const char *name;
  const aclTensor *tensor;
  bool optional;
  /// -1 for an argument. For a result, its own index, or that of the argument
  /// that it overwrites.
  int32_t memory;
  /// That of a scalar, whose value is one of the next two; ACL_DT_UNDEFINED for
  /// a tensor.
  aclDataType type;
  double real;
  int64_t whole;
} mc2_aclnn_argument;

/// `function` and `op` must stay valid.
MC2_API aclnnStatus mc2_aclnn_prepare(
    const char *function, const mc2_library *library, const char *op,
    bool communicates, const char *group, const mc2_aclnn_argument *arguments,
    int32_t count, uint64_t *workspaceSize, aclOpExecutor **executor);

MC2_API aclnnStatus mc2_aclnn_launch(const char *function,
                                     aclOpExecutor *executor,
                                     aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif // MC2_ACLNN_H
