// Loaded kernel libraries. They stay loaded for the life of the process.
#ifndef MC2_RUNTIME_KERNEL_LIBRARY_H
#define MC2_RUNTIME_KERNEL_LIBRARY_H

#include "runtime/kernel/Manifest.h"

namespace mc2::runtime {

class Library {
public:
  explicit Library(const mc2_library &exported)
      : source(&exported), kernels(readManifest(exported)) {}

  /// A file that has been replaced gives a new library, beside the old one.
  static const Library &open(const std::string &path);
  /// For a library that the program is linked with.
  static const Library &of(const mc2_library &exported);

  const mc2_library &exported() const { return *source; }
  /// In alphabetical order.
  std::vector<std::string> ops() const;
  /// Any one kernel of `op`; they differ in type alone.
  const Kernel &find(std::string_view op) const;
  /// The kernel of `op` whose parameter number `index` has `type`.
  const Kernel &find(std::string_view op, mc2_dtype type,
                     size_t index = 0) const;
  /// The kernel of `op` whose first argument has `type`. If there are several,
  /// the one whose first result has `resultType`.
  const Kernel &findReturning(std::string_view op, mc2_dtype type,
                              mc2_dtype resultType) const;
  /// Whether `op` is known, and has no collective.
  bool isLocal(std::string_view op) const;

private:
  const std::vector<Kernel> &kernelsOf(std::string_view op) const;

  const mc2_library *source;
  KernelsByOp kernels;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_LIBRARY_H
