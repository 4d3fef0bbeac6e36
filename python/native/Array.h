// The memory of a NumPy array, a PyTorch tensor or anything with DLPack.
#ifndef MC2_PYTHON_NATIVE_ARRAY_H
#define MC2_PYTHON_NATIVE_ARRAY_H

#include "python/native/PyTorch.h"

#include <memory>

namespace mc2::python {

class Array {
public:
  /// Room for leading dimensions on top of those that a kernel knows.
  static constexpr int maxDims = 16;

  /// `name` is for messages.
  Array(nb::handle given, std::string_view name);

  /// Uninitialised, dense, and of the same library as this one.
  Array empty(mc2_dtype newType, bool newIsBool,
              std::span<const int64_t> newSizes) const;
  Array emptyLike(std::span<const int64_t> newSizes) const {
    return empty(type, isBool, newSizes);
  }
  /// Takes a dense copy in place of the caller's memory.
  void copyToDense();
  void ensureDense() {
    if (!isDense())
      copyToDense();
  }
  /// Fails unless this is still the caller's memory, and may be written.
  void prepareToOverwrite() const;
  /// For the caller, once it is filled.
  nb::object publish() const;
  /// This thread's later ops run on the threads that suit this array.
  void chooseThreads() const;

  std::span<const int64_t> shape() const { return {sizes.data(), dims}; }
  /// Of the dimensions from `axis` on.
  int64_t elements(size_t axis = 0) const;
  std::string_view typeName() const;

  void *data = nullptr;
  mc2_dtype type = MC2_F32;
  bool isBool = false;
  size_t dims = 0;
  /// Strides count elements.
  std::array<int64_t, maxDims> sizes, strides;

private:
  Array() = default;
  bool isDense() const;
  /// Returns whether the address and the strides fit the element size.
  bool read();
  void readTensor();
  bool readBuffer();
  void setDims(int64_t count);

  nb::object owner;
  /// What the caller passed, if `owner` is NumPy's view of it.
  nb::object foreign;
  std::string_view name;
  bool isCopy = false;
  const PyTorch *torch = nullptr;
  struct Release {
    void operator()(Py_buffer *view) const;
  };
  std::unique_ptr<Py_buffer, Release> buffer;
};

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_ARRAY_H
