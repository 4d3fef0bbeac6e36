// On a device, these lay weights out in tiles, which only its matmuls read.
// Ours read the weights as they are, so leaving them alone is right.
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "runtime/compat/aclnn/Executor.h"

using namespace mc2::cann;

aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *shape,
                                             aclDataType type,
                                             uint64_t *elements) {
  return guardAclnn(__func__, [&] {
    *needed(elements, "the address for the size") =
        Tensor::describing(type, *IntArrays::find(shape, "shape")).elements();
  });
}

aclnnStatus aclnnCalculateMatmulWeightSize(const aclIntArray *shape,
                                           uint64_t *elements) {
  return aclnnCalculateMatmulWeightSizeV2(shape, ACL_FLOAT16, elements);
}

aclnnStatus aclnnTransMatmulWeightGetWorkspaceSize(aclTensor *weights,
                                                   uint64_t *workspaceSize,
                                                   aclOpExecutor **executor) {
  auto checkCall = [](Call &call) -> Task {
    call.rows("weights", floats + lowBits, any, any);
    return [] {};
  };
  return prepare(
      "aclnnTransMatmulWeight", checkCall, workspaceSize, executor,
      [&](Arguments &arguments) { arguments.add("weights", weights); });
}

aclnnStatus aclnnTransMatmulWeight(void *, uint64_t, aclOpExecutor *executor,
                                   aclrtStream stream) {
  return mc2_aclnn_launch(__func__, executor, stream);
}
