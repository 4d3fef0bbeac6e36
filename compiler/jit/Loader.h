// Links objects into this process, for the rest of its life.
#ifndef MC2_COMPILER_JIT_LOADER_H
#define MC2_COMPILER_JIT_LOADER_H

#include "abi/kernel_abi.h"

#include "llvm/Support/Error.h"

namespace mc2 {

/// Null if no object has been loaded under `key`.
const mc2_library *findLoaded(llvm::StringRef key);

/// If another thread was quicker, this returns that one's library.
llvm::Expected<const mc2_library *> load(llvm::StringRef key,
                                         llvm::StringRef object);

} // namespace mc2

#endif // MC2_COMPILER_JIT_LOADER_H
