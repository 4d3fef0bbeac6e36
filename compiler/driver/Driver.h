// ops-compile, as a function.
#ifndef MC2_COMPILER_DRIVER_DRIVER_H
#define MC2_COMPILER_DRIVER_DRIVER_H

#include "llvm/ADT/ArrayRef.h"

namespace mc2 {

/// `arguments` lacks the program's name. Returns the exit status.
int runCompiler(llvm::ArrayRef<const char *> arguments);

} // namespace mc2

#endif // MC2_COMPILER_DRIVER_DRIVER_H
