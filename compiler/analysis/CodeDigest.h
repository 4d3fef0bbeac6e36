// Tells two builds of a kernel apart, so that ranks can compare theirs.
#ifndef MC2_COMPILER_ANALYSIS_CODEDIGEST_H
#define MC2_COMPILER_ANALYSIS_CODEDIGEST_H

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mc2 {

/// Sixteen hexadecimal digits that cover `kernel` and all symbols that it uses.
/// They ignore locations and names, and the sizes that its arguments fix, since
/// ranks may hold shards of different sizes.
std::string digestOfCode(mlir::FunctionOpInterface kernel);

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_CODEDIGEST_H
