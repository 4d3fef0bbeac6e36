// aclnn/acl_meta.h, but for executors.
#include "runtime/compat/aclnn/Handles.h"

using namespace mc2::cann;
using namespace mc2::runtime;

aclnnStatus mc2::cann::guardAclnn(const char *function,
                                  const std::function<void()> &body) noexcept {
  return guardWithCodes(function, ACLNN_ERR_INNER, ACLNN_ERR_INNER, [&] {
    try {
      body();
    } catch (const MissingArgument &error) {
      throw Failure(ACLNN_ERR_PARAM_NULLPTR, "{}", error.what());
    } catch (const Error &error) {
      throw Failure(ACLNN_ERR_PARAM_INVALID, "{}", error.what());
    }
  });
}

aclnnStatus aclnnInit(const char *path) {
  return aclInit(path) == ACL_SUCCESS ? ACLNN_SUCCESS : ACLNN_ERR_RUNTIME_ERROR;
}
aclnnStatus aclnnFinalize() { return ACLNN_SUCCESS; }

template <typename T>
static std::vector<T> listOf(const T *values, uint64_t count,
                             std::string_view name) {
  if (count > INT32_MAX)
    reject("{} has {} elements, which is too many", name, count);
  return count == 0 ? std::vector<T>()
                    : std::vector<T>(needed(values, name), values + count);
}

/// Gives null if `make` fails.
template <typename Kind, typename Make>
static auto *create(const char *function, Make make) {
  decltype(Kind::add(nullptr)) handle = nullptr;
  guardAclnn(function, [&] {
    handle = Kind::add(std::make_shared<decltype(make())>(make()));
  });
  return handle;
}

static Descriptor describeTensor(const int64_t *viewDims, uint64_t viewDimsNum,
                                 aclDataType dataType, const int64_t *stride,
                                 int64_t offset, aclFormat format,
                                 const int64_t *storageDims,
                                 uint64_t storageDimsNum, void *address) {
  Tensor view =
      Tensor::describing(dataType, listOf(viewDims, viewDimsNum, "viewDims"));
  if (stride)
    view.strides = listOf(stride, viewDimsNum, "stride");
  if (offset < 0)
    reject("the offset is {}, which is negative", offset);
  view.offset = offset;
  view.storage->address = static_cast<std::byte *>(address);
  return {view, format,
          listOf(storageDims, storageDims ? storageDimsNum : 0, "storageDims")};
}

aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum,
                           aclDataType dataType, const int64_t *stride,
                           int64_t offset, aclFormat format,
                           const int64_t *storageDims, uint64_t storageDimsNum,
                           void *address) {
  return create<Tensors>(__func__, [&] {
    return describeTensor(viewDims, viewDimsNum, dataType, stride, offset,
                          format, storageDims, storageDimsNum, address);
  });
}

aclnnStatus aclInitTensor(aclTensor *tensor, const int64_t *viewDims,
                          uint64_t viewDimsNum, aclDataType dataType,
                          const int64_t *stride, int64_t offset,
                          aclFormat format, const int64_t *storageDims,
                          uint64_t storageDimsNum, void *address) {
  return guardAclnn(__func__, [&] {
    *Tensors::find(tensor, "tensor") =
        describeTensor(viewDims, viewDimsNum, dataType, stride, offset, format,
                       storageDims, storageDimsNum, address);
  });
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor) {
  return guardAclnn(__func__, [&] { Tensors::remove(tensor); });
}

template <typename Read>
static aclnnStatus inspect(const char *function, const aclTensor *tensor,
                           Read read) {
  return guardAclnn(function, [&] { read(*Tensors::find(tensor, "tensor")); });
}

static void handOut(const Shape &numbers, int64_t **list, uint64_t *count) {
  needed(list, "the address for the list");
  *needed(count, "the address for the count") = numbers.size();
  *list = new int64_t[numbers.size()];
  std::ranges::copy(numbers, *list);
}

aclnnStatus aclGetViewShape(const aclTensor *tensor, int64_t **sizes,
                            uint64_t *count) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    handOut(found.view.sizes, sizes, count);
  });
}
aclnnStatus aclGetViewStrides(const aclTensor *tensor, int64_t **strides,
                              uint64_t *count) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    handOut(found.view.strides, strides, count);
  });
}
aclnnStatus aclGetStorageShape(const aclTensor *tensor, int64_t **sizes,
                               uint64_t *count) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    handOut(found.storageSizes, sizes, count);
  });
}
aclnnStatus aclGetViewOffset(const aclTensor *tensor, int64_t *offset) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    *needed(offset, "offset") = found.view.offset;
  });
}
aclnnStatus aclGetFormat(const aclTensor *tensor, aclFormat *format) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    *needed(format, "format") = found.format;
  });
}
aclnnStatus aclGetDataType(const aclTensor *tensor, aclDataType *type) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    *needed(type, "type") = found.view.type;
  });
}
aclnnStatus aclGetRawTensorAddr(const aclTensor *tensor, void **address) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    *needed(address, "address") = found.view.storage->address;
  });
}
aclnnStatus aclSetRawTensorAddr(aclTensor *tensor, void *address) {
  return inspect(__func__, tensor, [&](Descriptor &found) {
    found.view.storage->address = static_cast<std::byte *>(address);
  });
}

using Scalars = Handles<aclScalar, Tensor>;

aclScalar *aclCreateScalar(void *value, aclDataType type) {
  return create<Scalars>(__func__, [&] {
    Tensor scalar = Tensor::empty(type, {});
    std::copy_n(static_cast<std::byte *>(needed(value, "value")),
                scalar.elementBytes(), scalar.data());
    return scalar;
  });
}

aclnnStatus aclDestroyScalar(const aclScalar *scalar) {
  return guardAclnn(__func__, [&] { Scalars::remove(scalar); });
}

template <typename Handle, typename Element>
using Lists = Handles<Handle, std::vector<Element>>;

template <typename Handle, typename Element>
static Handle *createList(const char *function, const Element *values,
                          uint64_t size) {
  return create<Lists<Handle, Element>>(
      function, [&] { return listOf(values, size, "values"); });
}

template <typename Element, typename Handle>
static aclnnStatus countList(const char *function, const Handle *list,
                             uint64_t *size) {
  return guardAclnn(function, [&] {
    *needed(size, "size") =
        Lists<Handle, Element>::find(list, "the list")->size();
  });
}

/// A list of tensors or of scalars owns them.
template <typename Element, typename Members = void, typename Handle>
static aclnnStatus destroyList(const char *function, const Handle *list) {
  return guardAclnn(function, [&] {
    if constexpr (!std::is_void_v<Members>)
      if (list)
        for (Element member : *Lists<Handle, Element>::find(list, "the list"))
          Members::all().remove(
              const_cast<void *>(static_cast<const void *>(member)));
    Lists<Handle, Element>::remove(list);
  });
}

aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t size) {
  return createList<aclIntArray>(__func__, values, size);
}
aclnnStatus aclGetIntArraySize(const aclIntArray *list, uint64_t *size) {
  return countList<int64_t>(__func__, list, size);
}
aclnnStatus aclDestroyIntArray(const aclIntArray *list) {
  return destroyList<int64_t>(__func__, list);
}

aclFloatArray *aclCreateFloatArray(const float *values, uint64_t size) {
  return createList<aclFloatArray>(__func__, values, size);
}
aclnnStatus aclGetFloatArraySize(const aclFloatArray *list, uint64_t *size) {
  return countList<float>(__func__, list, size);
}
aclnnStatus aclDestroyFloatArray(const aclFloatArray *list) {
  return destroyList<float>(__func__, list);
}

aclBoolArray *aclCreateBoolArray(const bool *values, uint64_t size) {
  return createList<aclBoolArray>(__func__, values, size);
}
aclnnStatus aclGetBoolArraySize(const aclBoolArray *list, uint64_t *size) {
  return countList<bool>(__func__, list, size);
}
aclnnStatus aclDestroyBoolArray(const aclBoolArray *list) {
  return destroyList<bool>(__func__, list);
}

aclTensorList *aclCreateTensorList(const aclTensor *const *values,
                                   uint64_t size) {
  return createList<aclTensorList>(__func__, values, size);
}
aclnnStatus aclGetTensorListSize(const aclTensorList *list, uint64_t *size) {
  return countList<const aclTensor *>(__func__, list, size);
}
aclnnStatus aclDestroyTensorList(const aclTensorList *list) {
  return destroyList<const aclTensor *, Tensors>(__func__, list);
}

aclScalarList *aclCreateScalarList(const aclScalar *const *values,
                                   uint64_t size) {
  return createList<aclScalarList>(__func__, values, size);
}
aclnnStatus aclGetScalarListSize(const aclScalarList *list, uint64_t *size) {
  return countList<const aclScalar *>(__func__, list, size);
}
aclnnStatus aclDestroyScalarList(const aclScalarList *list) {
  return destroyList<const aclScalar *, Scalars>(__func__, list);
}
