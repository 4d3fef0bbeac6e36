// What a kernel library says about its kernels.
// docs/reference/kernel-libraries.md describes the JSON form.
#ifndef MC2_RUNTIME_KERNEL_MANIFEST_H
#define MC2_RUNTIME_KERNEL_MANIFEST_H

#include "abi/kernel_abi.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mc2::runtime {

inline constexpr std::string_view cudaTarget = "cuda";

/// One dimension as the sum, difference, product or quotient of two others.
struct Formula {
  int left;
  char operation;
  int right;

  /// What is no size becomes 0 here, and the kernel then says what is wrong.
  int64_t evaluate(int64_t leftSize, int64_t rightSize) const;
};

/// A size that several arguments may share.
struct Dimension {
  std::optional<int64_t> size;
  /// It is the sum over all ranks of this other dimension.
  std::optional<int> totalOf;
  /// It is this rank's even share of this other dimension.
  std::optional<int> shareOf;
  /// It is this rank's run of a sum across ranks, whose `leaf` this is.
  std::optional<int64_t> leaf;
  /// It is the sum of the integers in this parameter.
  std::optional<int> sumOf;
  std::optional<Formula> formula;
  /// It must be the same on all ranks.
  bool isReplicated = false;
};

/// An argument or a result.
struct Parameter {
  std::string name;
  mc2_dtype type = MC2_F32;
  /// Indices into the kernel's dimensions.
  std::vector<int> dims;
  bool isResult = false;
  bool isOptional = false;
  /// The bits of every element of an optional argument that is left out.
  int64_t defaultBits = 0;
  /// Otherwise, all rows must be evenly spaced.
  bool takesAnyRowStrides = false;
  /// The axis along which ranks hold different parts.
  std::optional<int> shardAxis;
  /// All ranks must have the same shape and the same elements.
  bool isReplicated = false;
  /// For weights that can be packed, the axis that the result shares.
  std::optional<int> columnAxis;
  /// For a result, the argument whose memory it takes.
  std::optional<int> overwrites;
};

/// Packed weights are panels of `panelColumns` columns. Each has a header, and
/// then its rows, interleaved in groups of `rowGroup`.
struct PackedLayout {
  int64_t panelColumns = 0;
  int64_t rowGroup = 0;
  bool operator==(const PackedLayout &) const = default;
};

struct Packer {
  std::string argument;
  PackedLayout layout;
  /// Takes the weights and a buffer of bytes.
  mc2_entry_function entry = nullptr;
};

struct Variant {
  std::string target;
  mc2_entry_function entry = nullptr;
  std::vector<Packer> packers;

  const Packer *packerFor(std::string_view argument) const;
};

/// An op for one type of its first argument, and one of its first result.
struct Kernel {
  std::string op;
  bool communicates = false;
  /// Whether it can run again after a link has failed.
  bool isRestartable = false;
  /// If it communicates, what tells its builds apart, whatever their targets.
  uint64_t code = 0;
  std::vector<Dimension> dimensions;
  /// Arguments, then results.
  std::vector<Parameter> parameters;
  std::vector<Variant> variants;

  /// The code for `target`; if that is empty, the best that this CPU runs.
  const Variant &variantFor(std::string_view target) const;
  size_t parameterIndex(std::string_view name) const;
  /// Its index, which is also the number of arguments.
  size_t firstResult() const;
  bool worksInPlace() const;
};

using KernelsByOp = std::map<std::string, std::vector<Kernel>, std::less<>>;

/// Reads a library's manifest, and resolves the entry points that it names.
KernelsByOp readManifest(const mc2_library &library);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_MANIFEST_H
