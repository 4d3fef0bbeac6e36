// The list of a library's kernels. docs/reference/kernel-libraries.md has the
// format.
#ifndef MC2_COMPILER_ARTIFACT_MANIFEST_H
#define MC2_COMPILER_ARTIFACT_MANIFEST_H

#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

namespace mlir {
class DictionaryAttr;
} // namespace mlir

namespace mc2 {

/// A parameter, as far as a header needs to know it.
struct ParameterInfo {
  std::string name, type;
  std::vector<int64_t> dims;
  bool result = false, optional = false;
  std::optional<int64_t> columnAxis, overwrites;
};

/// The type of the first parameter, and that of the first result if it is
/// another: "f32", or "i8_bf16".
std::string describeType(llvm::ArrayRef<ParameterInfo> parameters);
/// The same for a kernel's JSON form.
std::string describeType(const llvm::json::Object &kernel);

struct KernelInfo {
  std::string op;
  bool communicates = false;
  std::vector<ParameterInfo> parameters;
  /// The size of each dimension that has a fixed one.
  std::vector<std::optional<int64_t>> sizes;
  /// The symbols of all its variants and packers.
  std::vector<std::string> entries;

  /// What tells an op's kernels apart.
  std::string type() const { return describeType(parameters); }
};

class Manifest {
public:
  /// Adds the kernels of another manifest's text.
  llvm::Error merge(llvm::StringRef text);
  /// Fails if the op has a kernel for the same type, or for other tensors.
  llvm::Error add(llvm::json::Value kernel);

  llvm::ArrayRef<KernelInfo> getKernels() const { return kernels; }
  std::string print(bool indented) const;

private:
  llvm::json::Array objects;
  std::vector<KernelInfo> kernels;
};

/// The JSON form of `mc2.kernel`.
llvm::json::Object toJson(mlir::DictionaryAttr dictionary);

/// Whether `text` is what `Manifest::print` gives, in any release.
bool isManifest(llvm::StringRef text);

} // namespace mc2

#endif // MC2_COMPILER_ARTIFACT_MANIFEST_H
