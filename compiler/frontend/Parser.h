// Parses preprocessed text into IR that points back to the original files.
#ifndef MC2_COMPILER_FRONTEND_PARSER_H
#define MC2_COMPILER_FRONTEND_PARSER_H

#include "compiler/frontend/Preprocessor.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mc2 {

/// Verifies the module too. Each argument of a function gets its name from the
/// source as `mc2.name`. Null after an error, which goes to the context.
mlir::OwningOpRef<mlir::ModuleOp> parse(const PreprocessedSource &source,
                                        llvm::StringRef path,
                                        mlir::MLIRContext &context);

} // namespace mc2

#endif // MC2_COMPILER_FRONTEND_PARSER_H
