// The arithmetic of Hopper's tensor cores, after MMA-Sim (arXiv 2511.10909).
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_TENSORCORE_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_TENSORCORE_H

#include <array>
#include <cstdint>
#include <span>

namespace standin {

enum class Format { Half, BrainFloat };

/// The bits of a row of A, or of a column of B.
using Factors = std::array<uint16_t, 16>;
/// A warp has 16 rows of A and of the accumulators.
using Rows = std::array<Factors, 16>;
using Sums = std::array<float, 16>;

/// Takes one step for each row of `a` and each column of `b`: the 16 exact
/// products and the sum are aligned to their largest exponent, cut to 25 bits
/// of fraction, added, and rounded toward zero. `sums` has an entry for each
/// column.
void multiplyAdd(Format format, const Rows &a, std::span<const Factors> b,
                 std::span<Sums> sums);

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_TENSORCORE_H
