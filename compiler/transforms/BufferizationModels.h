// Teaches One-Shot Bufferize the mc2 ops.
#ifndef MC2_COMPILER_TRANSFORMS_BUFFERIZATIONMODELS_H
#define MC2_COMPILER_TRANSFORMS_BUFFERIZATIONMODELS_H

#include "mlir/IR/DialectRegistry.h"

namespace mc2 {

void registerBufferizationModels(mlir::DialectRegistry &registry);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_BUFFERIZATIONMODELS_H
