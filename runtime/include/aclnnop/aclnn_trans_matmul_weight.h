// Prepares weights for a device's matmuls. Here they stay as they are, and need
// no padding.
#ifndef MC2_ACLNN_TRANS_MATMUL_WEIGHT_H
#define MC2_ACLNN_TRANS_MATMUL_WEIGHT_H

#include "aclnn/aclnn_base.h"
#include "aclnnop/aclnn_util.h"

#ifdef __cplusplus
extern "C" {
#endif

ACLNN_API aclnnStatus aclnnCalculateMatmulWeightSize(const aclIntArray *shape,
                                                     uint64_t *elements);
ACLNN_API aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *shape,
                                                       aclDataType type,
                                                       uint64_t *elements);

ACLNN_API aclnnStatus aclnnTransMatmulWeightGetWorkspaceSize(
    aclTensor *weights, uint64_t *workspaceSize, aclOpExecutor **executor);
ACLNN_API aclnnStatus aclnnTransMatmulWeight(void *workspace,
                                             uint64_t workspaceSize,
                                             aclOpExecutor *executor,
                                             aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif // MC2_ACLNN_TRANS_MATMUL_WEIGHT_H
