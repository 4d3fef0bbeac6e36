// Takes one source through the stages that the options ask for.
#ifndef MC2_COMPILER_DRIVER_COMPILATION_H
#define MC2_COMPILER_DRIVER_COMPILATION_H

#include "compiler/artifact/HostCompiler.h"
#include "compiler/driver/Options.h"

#include <map>
#include <set>

namespace mc2 {

struct Compiled {
  /// Text, or for a shared library an object.
  std::string bytes;
  std::set<std::string> filesRead;
  /// For --save-temps: each stage's text, by the ending of its file's name.
  std::map<std::string, std::string> stages;
};

/// The source once for each DTYPE that it is compiled for.
std::optional<std::vector<PreprocessedSource>>
preprocessForTypes(llvm::StringRef path, const Options &options,
                   llvm::raw_ostream &diagnostics);

/// Diagnostics point into the source. There may be none if the compilation was
/// stopped at a checkpoint.
std::optional<Compiled> compile(llvm::StringRef path,
                                llvm::ArrayRef<PreprocessedSource> sources,
                                const Options &options,
                                const HostCompiler &host,
                                llvm::raw_ostream &diagnostics);

} // namespace mc2

#endif // MC2_COMPILER_DRIVER_COMPILATION_H
