// From LLVM IR to PTX, and the check that PTX leaves no bit to the card.
#ifndef MC2_COMPILER_BACKENDS_CUDA_LOWERING_PTX_H
#define MC2_COMPILER_BACKENDS_CUDA_LOWERING_PTX_H

#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"

namespace mc2::cuda {

struct Architecture {
  llvm::StringLiteral chip, features;
  uint64_t sharedAlignment;
};
/// Every later card runs this PTX too.
inline constexpr Architecture ampere{"sm_80", "+ptx70", 16};
/// No other card runs this. A swizzle repeats after 1024 bytes.
inline constexpr Architecture hopper{"sm_90a", "+ptx83", 1024};

/// Optimises `module`, and returns its PTX.
llvm::Expected<std::string> emitPtx(llvm::Module &module,
                                    const Architecture &architecture);

/// Names the first instruction whose result the contract does not fix.
llvm::Error verifyExact(llvm::StringRef ptx);

} // namespace mc2::cuda

#endif // MC2_COMPILER_BACKENDS_CUDA_LOWERING_PTX_H
