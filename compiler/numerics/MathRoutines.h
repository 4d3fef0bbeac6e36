// The math routines of the numerics contract. Their bits are public: no
// constant, and no order of operations, may change.
#ifndef MC2_COMPILER_NUMERICS_MATHROUTINES_H
#define MC2_COMPILER_NUMERICS_MATHROUTINES_H

#include "compiler/builder/Lanes.h"

namespace mc2 {

/// On vectors of f32. A lane's result depends on that lane alone.
Lanes expandRoutine(Routine routine, llvm::ArrayRef<Lanes> operands);

} // namespace mc2

#endif // MC2_COMPILER_NUMERICS_MATHROUTINES_H
