// Checks a call's tensors against a kernel's manifest.
#ifndef MC2_RUNTIME_KERNEL_ARGUMENTS_H
#define MC2_RUNTIME_KERNEL_ARGUMENTS_H

#include "mc2/runtime.h"
#include "runtime/kernel/Executor.h"
#include "runtime/plan/Plan.h"

#include <span>

/// Weights in the layout of one target's kernels.
struct mc2_packed {
  mc2::runtime::DeviceMemory memory;
  /// The type and shape of the weights, without data.
  mc2_tensor shape;
  int columnAxis;
  std::string target;
  mc2::runtime::PackedLayout layout;
  std::optional<mc2::runtime::Shard> shard;
  /// Of the weights as they were given.
  uint64_t fingerprint = 0;
  /// The CUDA device that has them, if one does.
  std::optional<int> card;
};

namespace mc2::runtime {

/// The sizes of a kernel's dimensions, as its tensors give them.
class Shapes {
public:
  void reset(const Kernel &newKernel);
  /// Fails if `sizes` do not fit the parameter, or what was bound before.
  void bind(const Parameter &parameter, std::span<const int64_t> sizes);
  std::optional<int64_t> sizeOf(int dimension) const;

private:
  struct Binding {
    const Parameter *parameter = nullptr;
    std::span<const int64_t> sizes;
    size_t axis = 0;
  };
  const Kernel *kernel = nullptr;
  std::vector<Binding> bindings;
};

/// "8x3072".
std::string describeShape(std::span<const int64_t> sizes);

/// Packed or not.
inline mc2_dtype typeOf(const mc2_tensor &tensor) {
  return (tensor.packed ? tensor.packed->shape : tensor).dtype;
}

/// Packed or not.
inline bool isOnCard(const mc2_tensor &tensor) {
  return tensor.packed ? tensor.packed->card.has_value()
                       : (tensor.flags & MC2_TENSOR_CUDA) != 0;
}

/// The K of weights: the one of their last two sizes that is not the columns.
inline int64_t termsOf(const mc2_tensor &weights, int columnAxis) {
  int last = weights.dims - 1;
  return weights.sizes[columnAxis == last ? last - 1 : last];
}

/// Turns tensors into the buffers that a kernel takes. Reusing one avoids
/// allocation.
class Arguments {
public:
  /// Checks and takes the tensors that are not left out.
  void bindGiven(const Kernel &kernel, const Variant &variant, Tensors tensors);
  /// A tensor that is left out gets a row from `executor`.
  const mc2_buffer *bind(const Kernel &kernel, const Variant &variant,
                         Tensors tensors, Executor &executor);
  /// What the packed weights among those tensors say that they are.
  std::span<const Shard> claimedShards() const { return shards; }

private:
  std::vector<Shard> shards;
  Shapes shapes;
  std::vector<mc2_buffer> buffers;
};

/// Checks one tensor that is not packed, apart from the others.
mc2_buffer toBuffer(const Kernel &kernel, const Parameter &parameter,
                    const mc2_tensor &tensor);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_ARGUMENTS_H
