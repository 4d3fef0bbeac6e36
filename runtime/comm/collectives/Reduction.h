// The arithmetic of the plain collectives.
#ifndef MC2_RUNTIME_COMM_COLLECTIVES_REDUCTION_H
#define MC2_RUNTIME_COMM_COLLECTIVES_REDUCTION_H

#include "mc2/runtime.h"

#include <cstddef>
#include <span>

namespace mc2::runtime {

/// Combines `count` elements of each input, in the order of the numerics
/// contract for a sum over ranks. `output` may be one of the inputs. The thread
/// must be in the contract's floating-point mode.
using Reducer = void (*)(std::span<const std::byte *const> inputs,
                         std::byte *output, int64_t count);

/// Fails if either is unknown. Only tests have a reason to be `portable`.
Reducer findReducer(mc2_dtype type, mc2_reduction reduction,
                    bool portable = false);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_COLLECTIVES_REDUCTION_H
