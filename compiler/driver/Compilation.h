// Takes one source through the stages that the options ask for.
#ifndef MC2_COMPILER_DRIVER_COMPILATION_H
#define MC2_COMPILER_DRIVER_COMPILATION_H

#include "compiler/driver/Options.h"
#include "compiler/emit/Backend.h"

#include <set>

namespace mc2 {

struct Compiled {
  /// Text, or for a shared library an object.
  std::string bytes;
  std::set<std::string> filesRead;
};

/// Prints any errors, at their place in the source.
std::optional<Compiled> compile(llvm::StringRef path, const Options &options,
                                const Backend &backend);

} // namespace mc2

#endif // MC2_COMPILER_DRIVER_COMPILATION_H
