// The files that ops-compile writes, and which files they may replace.
#ifndef MC2_COMPILER_DRIVER_OUTPUTS_H
#define MC2_COMPILER_DRIVER_OUTPUTS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <map>
#include <set>

namespace mc2 {

struct OutputFile {
  std::string path, bytes;
  /// For messages, such as "the header".
  llvm::StringRef role;
  /// Whether ops-compile wrote these contents. It is null for a path that the
  /// user gave, which is replaced whatever it holds.
  std::function<bool(llvm::StringRef)> isOurs;
};

/// Whether `path` is standard output, a device or a pipe. Those are written to,
/// and never replaced.
bool isStream(llvm::StringRef path);

/// A rule for Make or Ninja, in `path`. `isNamed` says whether the user gave
/// it.
llvm::Expected<OutputFile>
describeDependencies(llvm::StringRef path, bool isNamed, llvm::StringRef output,
                     const std::set<std::string> &inputs);

/// The files of --save-temps for one source, whose paths are `stem`, a dot and
/// a key of `stages`.
std::vector<OutputFile>
describeStages(llvm::StringRef stem, std::map<std::string, std::string> stages);

/// Fails if a file would replace an input, another output, or a file that is
/// neither ours nor named by the user.
llvm::Error checkOutputs(llvm::ArrayRef<OutputFile> files,
                         const std::set<std::string> &inputs);

/// No file is replaced until all have been written in full.
llvm::Error writeOutputs(llvm::ArrayRef<OutputFile> files);

} // namespace mc2

#endif // MC2_COMPILER_DRIVER_OUTPUTS_H
