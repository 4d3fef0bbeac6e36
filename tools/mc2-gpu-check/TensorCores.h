// Which checks need the tensor cores of Hopper, and whether a team has them.
#ifndef MC2_TOOLS_MC2_GPU_CHECK_TENSORCORES_H
#define MC2_TOOLS_MC2_GPU_CHECK_TENSORCORES_H

#include "tools/mc2-gpu-check/Check.h"

namespace mc2::checks {

/// The bundled ops in the order for tensor cores have names that begin so.
inline constexpr std::string_view tensorCorePrefix = "tensor_core_";

/// All ranks call this. Each throws Skipped if any has a card that cannot run
/// that order.
void skipWithoutTensorCores(const Rank &rank);

} // namespace mc2::checks

#endif // MC2_TOOLS_MC2_GPU_CHECK_TENSORCORES_H
