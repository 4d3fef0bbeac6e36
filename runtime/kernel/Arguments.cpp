#include "runtime/kernel/Arguments.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Error.h"
#include "runtime/support/Sizes.h"

#include <fmt/format.h>
#include <utility>

namespace mc2::runtime {

std::string describeShape(std::span<const int64_t> sizes) {
  return sizes.empty() ? "a scalar" : fmt::format("{}", fmt::join(sizes, "x"));
}

/// "3072 columns".
static std::string describeAxis(std::span<const int64_t> sizes, size_t axis) {
  if (sizes.size() == 1)
    return fmt::format("{} elements", sizes[axis]);
  if (axis + 1 == sizes.size())
    return fmt::format("{} columns", sizes[axis]);
  if (sizes.size() == 2)
    return fmt::format("{} rows", sizes[axis]);
  return fmt::format("size {} in dimension {}", sizes[axis], axis);
}

void Shapes::reset(const Kernel &newKernel) {
  kernel = &newKernel;
  bindings.assign(kernel->dimensions.size(), {});
}

void Shapes::bind(const Parameter &parameter, std::span<const int64_t> sizes) {
  if (sizes.size() != parameter.dims.size())
    reject("{}: {} is {}, with {} dimensions, but must have {}", kernel->op,
           parameter.name, describeShape(sizes), sizes.size(),
           parameter.dims.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    auto mismatch = [&](const std::string &expectation) {
      reject("{}: {} ({}) has {}, but {}", kernel->op, parameter.name,
             describeShape(sizes), describeAxis(sizes, axis), expectation);
    };
    int dimension = parameter.dims[axis];
    Binding &earlier = bindings[dimension];
    if (auto size = kernel->dimensions[dimension].size;
        size && size != sizes[axis])
      mismatch(fmt::format("the op was compiled for {}", *size));
    if (!earlier.parameter)
      earlier = {&parameter, sizes, axis};
    else if (earlier.sizes[earlier.axis] != sizes[axis])
      mismatch(fmt::format("{} ({}) has {}", earlier.parameter->name,
                           describeShape(earlier.sizes),
                           describeAxis(earlier.sizes, earlier.axis)));
  }
}

std::optional<int64_t> Shapes::sizeOf(int dimension) const {
  const Binding &binding = bindings[dimension];
  if (binding.parameter)
    return binding.sizes[binding.axis];
  return kernel->dimensions[dimension].size;
}

static std::span<const int64_t> checkedSizes(const Kernel &kernel,
                                             const Parameter &parameter,
                                             const mc2_tensor &tensor) {
  if ((tensor.flags & ~uint64_t{MC2_TENSOR_CUDA}) != 0)
    reject("{}: {} has the flags {:#x}, but this runtime knows only "
           "MC2_TENSOR_CUDA",
           kernel.op, parameter.name, tensor.flags);
  if (tensor.dtype != parameter.type)
    reject("{}: {} is {}, but must be {}", kernel.op, parameter.name,
           nameOf(tensor.dtype), nameOf(parameter.type));
  if (tensor.dims != std::ssize(parameter.dims))
    reject("{}: {} has {} dimensions, but must have {}", kernel.op,
           parameter.name, tensor.dims, parameter.dims.size());
  std::span<const int64_t> sizes(tensor.sizes, tensor.dims);
  int64_t elements = 1;
  for (int64_t size : sizes)
    if (size < 0 ||
        __builtin_mul_overflow(elements, std::max<int64_t>(size, 1),
                               &elements) ||
        elements > maxElements)
      reject("{}: {} has the impossible shape {}", kernel.op, parameter.name,
             describeShape(sizes));
  return sizes;
}

/// Kernels see a tensor as a matrix with contiguous rows. Strides that no
/// element depends on are set to fit that; the others must already do so.
static void fitStridesToRows(const Kernel &kernel, const Parameter &parameter,
                             mc2_buffer &buffer) {
  auto rank = static_cast<int>(parameter.dims.size());
  auto require = [&](int axis, int64_t stride) {
    if (buffer.sizes[axis] > 1 && buffer.strides[axis] != stride)
      reject("{}: dimension {} of {} has stride {}, but needs {}; pass a "
             "contiguous copy",
             kernel.op, axis, parameter.name, buffer.strides[axis], stride);
    buffer.strides[axis] = stride;
  };
  require(rank - 1, 1);
  if (parameter.takesAnyRowStrides)
    return;
  int inner = rank - 2;
  while (inner > 0 && buffer.sizes[inner] == 1)
    --inner;
  int64_t stride = inner >= 0 ? buffer.strides[inner] : 0;
  for (int axis = rank - 2; axis >= 0; --axis) {
    require(axis, stride);
    stride *= buffer.sizes[axis];
  }
}

mc2_buffer toBuffer(const Kernel &kernel, const Parameter &parameter,
                    const mc2_tensor &tensor) {
  std::span<const int64_t> sizes = checkedSizes(kernel, parameter, tensor);
  std::span<const int64_t> strides(tensor.strides, tensor.dims);
  bool isEmpty = std::ranges::count(sizes, 0) != 0;
  if (!isEmpty &&
      (!tensor.data ||
       reinterpret_cast<uintptr_t>(tensor.data) % bytesOf(tensor.dtype) != 0))
    reject("{}: {} is {}, but its data pointer is {}", kernel.op,
           parameter.name, describeShape(sizes),
           tensor.data ? "misaligned" : "null");

  mc2_buffer buffer{
      .data = tensor.data, .packed = nullptr, .sizes = {}, .strides = {}};
  bool isDense = isEmpty || std::ranges::count(strides, 0) == tensor.dims;
  int64_t denseStride = 1;
  for (int axis = tensor.dims; axis--; denseStride *= sizes[axis]) {
    buffer.sizes[axis] = sizes[axis];
    buffer.strides[axis] = isDense ? denseStride : strides[axis];
  }
  if (!parameter.columnAxis && !isDense)
    fitStridesToRows(kernel, parameter, buffer);
  return buffer;
}

static mc2_buffer toBuffer(const Kernel &kernel, const Variant &variant,
                           const Parameter &parameter,
                           const mc2_packed &packed) {
  const Packer *packer = variant.packerFor(parameter.name);
  if (!packer)
    reject("{}: {} cannot be packed", kernel.op, parameter.name);
  std::span<const int64_t> sizes =
      checkedSizes(kernel, parameter, packed.shape);
  if (packed.target != variant.target)
    reject("{}: {} was packed for {}, but the call runs on {}", kernel.op,
           parameter.name, packed.target, variant.target);
  if (packed.layout != packer->layout)
    reject("{}: {} was packed for another kind of product, with rows in groups "
           "of {}, not {}; pack it for this op",
           kernel.op, parameter.name, packed.layout.rowGroup,
           packer->layout.rowGroup);
  if (packed.columnAxis != parameter.columnAxis)
    reject("{}: {} was packed for an op that takes it transposed", kernel.op,
           parameter.name);
  mc2_buffer buffer{.data = nullptr, .packed = packed.memory.data()};
  std::ranges::copy(sizes, buffer.sizes);
  return buffer;
}

/// Whether no other tensor, and no other size, is tied to this one.
static bool isFree(const Kernel &kernel, int dimension) {
  const Dimension &facts = kernel.dimensions[dimension];
  int64_t uses = 0;
  for (const Parameter &parameter : kernel.parameters)
    uses += std::ranges::count(parameter.dims, dimension);
  return uses == 1 && !facts.formula && !facts.totalOf && !facts.shareOf;
}

/// All rows of a tensor that is left out are one row.
static mc2_buffer standIn(const Kernel &kernel, const Parameter &parameter,
                          const Shapes &shapes, Executor &executor) {
  mc2_buffer buffer{};
  int64_t columns = 1;
  for (size_t axis = 0; axis < parameter.dims.size(); ++axis) {
    bool isLast = axis + 1 == parameter.dims.size();
    std::optional<int64_t> size = shapes.sizeOf(parameter.dims[axis]);
    // As for a mask that may stand for any number of heads.
    if (!size && !isLast && !parameter.isResult &&
        isFree(kernel, parameter.dims[axis]))
      size = 1;
    if (!size)
      reject("{}: {} is needed, because no other tensor gives its shape",
             kernel.op, parameter.name);
    columns = buffer.sizes[axis] = *size;
    buffer.strides[axis] = isLast;
  }
  int64_t bytes = bytesOf(parameter.type);
  buffer.data = parameter.isResult
                    ? executor.workspace().push(columns * bytes)
                    : executor.filledRow(parameter.defaultBits, bytes, columns);
  return buffer;
}

/// The bytes from a buffer's lowest element to just past its highest.
static std::pair<intptr_t, intptr_t> extentOf(const Parameter &parameter,
                                              const mc2_buffer &buffer) {
  int64_t bytes = bytesOf(parameter.type);
  auto low = reinterpret_cast<intptr_t>(buffer.data), high = low + bytes;
  for (size_t axis = 0; axis < parameter.dims.size(); ++axis) {
    if (buffer.sizes[axis] == 0 || buffer.packed)
      return {};
    int64_t reach = (buffer.sizes[axis] - 1) * buffer.strides[axis] * bytes;
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

static void requireSameMemory(const Kernel &kernel,
                              std::span<const mc2_buffer> buffers,
                              size_t result, size_t input) {
  const mc2_buffer &own = buffers[result], &other = buffers[input];
  std::span<const int64_t> sizes(own.sizes,
                                 kernel.parameters[result].dims.size());
  bool isSame = own.data == other.data;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    isSame &= sizes[axis] == 1 || own.strides[axis] == other.strides[axis];
  if (!isSame && std::ranges::count(sizes, 0) == 0)
    reject("{} works in place: {} must be the same memory as {}", kernel.op,
           kernel.parameters[result].name, kernel.parameters[input].name);
}

static void requireOwnMemory(const Kernel &kernel,
                             std::span<const mc2_buffer> buffers,
                             size_t index) {
  const Parameter &result = kernel.parameters[index];
  const mc2_buffer &buffer = buffers[index];
  auto [low, high] = extentOf(result, buffer);
  size_t last = result.dims.size() - 1;
  for (size_t axis = 0; axis + 1 < result.dims.size() && low != high; ++axis)
    if (buffer.sizes[axis] > 1 &&
        std::abs(buffer.strides[axis]) < buffer.sizes[last])
      reject("{}: the rows of {} overlap: they have {} columns, but stride {}",
             kernel.op, result.name, buffer.sizes[last], buffer.strides[axis]);
  for (size_t other = 0; other < index; ++other) {
    auto [otherLow, otherHigh] =
        extentOf(kernel.parameters[other], buffers[other]);
    if (std::cmp_equal(other, result.overwrites.value_or(-1)))
      requireSameMemory(kernel, buffers, index, other);
    else if (low < otherHigh && otherLow < high)
      reject("{}: {} overlaps {} in memory", kernel.op, result.name,
             kernel.parameters[other].name);
  }
}

void Arguments::bindGiven(const Kernel &kernel, const Variant &variant,
                          Tensors tensors) {
  if (tensors.size() != kernel.parameters.size())
    reject("{} takes {} tensors, results included, but got {}", kernel.op,
           kernel.parameters.size(), tensors.size());
  shapes.reset(kernel);
  shards.clear();
  buffers.assign(tensors.size(), {});
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Parameter &parameter = kernel.parameters[index];
    const mc2_tensor *tensor = tensors[index];
    if (!tensor && !parameter.isOptional)
      reject("{} needs {}", kernel.op, parameter.name);
    if (!tensor)
      continue;
    buffers[index] = tensor->packed
                         ? toBuffer(kernel, variant, parameter, *tensor->packed)
                         : toBuffer(kernel, parameter, *tensor);
    shapes.bind(parameter, {buffers[index].sizes, parameter.dims.size()});
    if (parameter.isResult)
      requireOwnMemory(kernel, buffers, index);
    if (tensor->packed && tensor->packed->shard)
      shards.push_back(*tensor->packed->shard);
  }
}

const mc2_buffer *Arguments::bind(const Kernel &kernel, const Variant &variant,
                                  Tensors tensors, Executor &executor) {
  bindGiven(kernel, variant, tensors);
  for (size_t index = 0; index < tensors.size(); ++index)
    if (!tensors[index])
      buffers[index] =
          standIn(kernel, kernel.parameters[index], shapes, executor);
  return buffers.data();
}

} // namespace mc2::runtime
