// PyTorch, if the program has imported it. We are not linked with it, and use
// only its stable C interfaces, so one build serves all its versions.
#ifndef MC2_PYTHON_NATIVE_PYTORCH_H
#define MC2_PYTHON_NATIVE_PYTORCH_H

#include "python/native/Calls.h"

#include <nanobind/ndarray.h>
#include <optional>
#include <span>

namespace mc2::python {

/// In place of the number of a CUDA device.
inline constexpr int onHost = -1;

class PyTorch {
public:
  /// Null unless `object` is one of its tensors.
  static const PyTorch *of(nb::handle object);

  /// Imports it.
  static const PyTorch &get();

  /// Valid until the tensor changes.
  nb::dlpack::dltensor inspect(nb::handle tensor, std::string_view name) const;
  /// Gives nothing where that would fail.
  std::optional<nb::dlpack::dltensor> tryToInspect(nb::handle tensor) const;
  /// Whether it is a tensor or a parameter, and of no subclass.
  bool isPlain(nb::handle object) const {
    return object.type().is(tensorType) || object.type().is(parameterType);
  }
  /// Whether both are plain tensors of f32, of bf16 or of f16.
  bool haveOneFloatType(nb::handle left, nb::handle right) const;
  /// With the type and device of a plain tensor. It is quicker than `empty`.
  nb::object emptyLike(nb::handle tensor, std::span<const int64_t> sizes) const;
  nb::object empty(mc2_dtype type, bool isBool, std::span<const int64_t> sizes,
                   int device) const;
  /// On the host.
  nb::object emptyStrided(mc2_dtype type, bool isBool,
                          std::span<const int64_t> sizes,
                          std::span<const int64_t> strides) const;
  /// The calling thread's, on that card.
  void *currentStream(int device) const;
  /// This thread's later ops run on PyTorch's threads.
  void lendThreads() const;

private:
  explicit PyTorch(nb::handle module);

  nb::object tensorType, parameterType, newEmpty, dtypeName, emptyFunction,
      stridedFunction, cpu, boolType, keywords;
  std::array<nb::object, MC2_F8E5M2 + 1> types;
  int (*toDLTensor)(void *, nb::dlpack::dltensor *);
  int (*findStream)(int32_t deviceType, int32_t device, void **stream);
  int32_t (*countThreads)(uint32_t *);
  void *parallelFor;
};

/// A tuple of ints.
nb::object toTuple(std::span<const int64_t> sizes);

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_PYTORCH_H
