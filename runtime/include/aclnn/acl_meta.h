// The arguments of CANN's operators. Link with -lopapi, or with -lnnopbase,
// which is the same library. See docs/guide/aclnn.md.
#ifndef MC2_ACL_META_H
#define MC2_ACL_META_H

#include "acl/acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t aclnnStatus;

#define ACLNN_SUCCESS 0
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002
#define ACLNN_ERR_RUNTIME_ERROR 361001
#define ACLNN_ERR_INNER 561000

typedef struct aclTensor aclTensor;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclFloatArray aclFloatArray;
typedef struct aclBoolArray aclBoolArray;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalarList aclScalarList;
typedef struct aclOpExecutor aclOpExecutor;

// The functions that create give null if they fail; aclGetRecentErrMsg says
// why.

/// A view of the memory at `address`. Strides and the offset count elements;
/// null strides mean dense. The storage's shape is only kept.
ACL_FUNC_VISIBILITY aclTensor *
aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum,
                aclDataType dataType, const int64_t *stride, int64_t offset,
                aclFormat format, const int64_t *storageDims,
                uint64_t storageDimsNum, void *address);
ACL_FUNC_VISIBILITY aclnnStatus
aclInitTensor(aclTensor *tensor, const int64_t *viewDims, uint64_t viewDimsNum,
              aclDataType dataType, const int64_t *stride, int64_t offset,
              aclFormat format, const int64_t *storageDims,
              uint64_t storageDimsNum, void *address);
/// Calls that were prepared with it keep working.
ACL_FUNC_VISIBILITY aclnnStatus aclDestroyTensor(const aclTensor *tensor);

/// The caller frees these three lists with `delete[]`.
ACL_FUNC_VISIBILITY aclnnStatus aclGetViewShape(const aclTensor *tensor,
                                                int64_t **sizes,
                                                uint64_t *count);
ACL_FUNC_VISIBILITY aclnnStatus aclGetViewStrides(const aclTensor *tensor,
                                                  int64_t **strides,
                                                  uint64_t *count);
ACL_FUNC_VISIBILITY aclnnStatus aclGetStorageShape(const aclTensor *tensor,
                                                   int64_t **sizes,
                                                   uint64_t *count);
ACL_FUNC_VISIBILITY aclnnStatus aclGetViewOffset(const aclTensor *tensor,
                                                 int64_t *offset);
ACL_FUNC_VISIBILITY aclnnStatus aclGetFormat(const aclTensor *tensor,
                                             aclFormat *format);
ACL_FUNC_VISIBILITY aclnnStatus aclGetDataType(const aclTensor *tensor,
                                               aclDataType *type);
ACL_FUNC_VISIBILITY aclnnStatus aclGetRawTensorAddr(const aclTensor *tensor,
                                                    void **address);
ACL_FUNC_VISIBILITY aclnnStatus aclSetRawTensorAddr(aclTensor *tensor,
                                                    void *address);

ACL_FUNC_VISIBILITY aclScalar *aclCreateScalar(void *value, aclDataType type);
ACL_FUNC_VISIBILITY aclnnStatus aclDestroyScalar(const aclScalar *scalar);

ACL_FUNC_VISIBILITY aclIntArray *aclCreateIntArray(const int64_t *values,
                                                   uint64_t size);
ACL_FUNC_VISIBILITY aclnnStatus aclGetIntArraySize(const aclIntArray *list,
                                                   uint64_t *size);
ACL_FUNC_VISIBILITY aclnnStatus aclDestroyIntArray(const aclIntArray *list);

ACL_FUNC_VISIBILITY aclFloatArray *aclCreateFloatArray(const float *values,
                                                       uint64_t size);
ACL_FUNC_VISIBILITY aclnnStatus aclGetFloatArraySize(const aclFloatArray *list,
                                                     uint64_t *size);
ACL_FUNC_VISIBILITY aclnnStatus aclDestroyFloatArray(const aclFloatArray *list);

ACL_FUNC_VISIBILITY aclBoolArray *aclCreateBoolArray(const bool *values,
                                                     uint64_t size);
ACL_FUNC_VISIBILITY aclnnStatus aclGetBoolArraySize(const aclBoolArray *list,
                                                    uint64_t *size);
ACL_FUNC_VISIBILITY aclnnStatus aclDestroyBoolArray(const aclBoolArray *list);

/// Destroying this kind of list, or the next, destroys its members.
ACL_FUNC_VISIBILITY aclTensorList *
aclCreateTensorList(const aclTensor *const *values, uint64_t size);
ACL_FUNC_VISIBILITY aclnnStatus aclGetTensorListSize(const aclTensorList *list,
                                                     uint64_t *size);
ACL_FUNC_VISIBILITY aclnnStatus aclDestroyTensorList(const aclTensorList *list);

ACL_FUNC_VISIBILITY aclScalarList *
aclCreateScalarList(const aclScalar *const *values, uint64_t size);
ACL_FUNC_VISIBILITY aclnnStatus aclGetScalarListSize(const aclScalarList *list,
                                                     uint64_t *size);
ACL_FUNC_VISIBILITY aclnnStatus aclDestroyScalarList(const aclScalarList *list);

/// An executor is used up by its launch. After this it is not, and the caller
/// destroys it.
ACL_FUNC_VISIBILITY aclnnStatus
aclSetAclOpExecutorRepeatable(aclOpExecutor *executor);
ACL_FUNC_VISIBILITY aclnnStatus
aclDestroyAclOpExecutor(aclOpExecutor *executor);

/// Later launches have `address` wherever the call had `tensor`. The index is
/// not needed.
ACL_FUNC_VISIBILITY aclnnStatus aclSetTensorAddr(aclOpExecutor *executor,
                                                 size_t index,
                                                 aclTensor *tensor,
                                                 void *address);
ACL_FUNC_VISIBILITY aclnnStatus aclSetInputTensorAddr(aclOpExecutor *executor,
                                                      size_t index,
                                                      aclTensor *tensor,
                                                      void *address);
ACL_FUNC_VISIBILITY aclnnStatus aclSetOutputTensorAddr(aclOpExecutor *executor,
                                                       size_t index,
                                                       aclTensor *tensor,
                                                       void *address);

#ifdef __cplusplus
}

// NOLINTNEXTLINE(readability-identifier-naming): the name is CANN's.
constexpr aclnnStatus OK = 0;
#endif

#endif // MC2_ACL_META_H
