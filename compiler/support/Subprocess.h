// Runs the programs that the compiler needs: Clang and the linker.
#ifndef MC2_COMPILER_SUPPORT_SUBPROCESS_H
#define MC2_COMPILER_SUPPORT_SUBPROCESS_H

#include "compiler/support/Files.h"

#include "llvm/ADT/ArrayRef.h"

namespace mc2 {

struct ProgramOutcome {
  bool hasSucceeded;
  /// Its standard output and standard error.
  std::string output, messages;
};

/// The path of one of LLVM's programs: that which a portable wheel has in
/// `llvm/bin`, or else that of the LLVM that mc2 was built with.
std::string findLlvmProgram(llvm::StringRef name);

/// The program can open `files` by their paths. It is killed if the compilation
/// stops. It is an error if it cannot start, or dies of a signal. It runs in
/// `folder`, or else in ours.
llvm::Expected<ProgramOutcome>
runProgram(llvm::ArrayRef<std::string> command,
           llvm::ArrayRef<const MemoryFile *> files,
           const char *folder = nullptr);

} // namespace mc2

#endif // MC2_COMPILER_SUPPORT_SUBPROCESS_H
