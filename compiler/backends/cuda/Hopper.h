// The instructions of Hopper's tensor cores and copy engine.
#ifndef MC2_COMPILER_BACKENDS_CUDA_HOPPER_H
#define MC2_COMPILER_BACKENDS_CUDA_HOPPER_H

#include "compiler/backends/cuda/CudaEmitter.h"

namespace mc2::cuda {

/// One instruction of a tensor core adds so many products to each sum.
inline constexpr int64_t mmaTerms = 16;
/// So many threads issue a `wgmma` together.
inline constexpr int64_t warpgroupSize = 4 * warpSize;

/// A barrier in shared memory. A phase ends once it has had its arrivals, and
/// the bytes that those have announced.
struct Mbarrier {
  void initialize(int64_t arrivals) const;
  void arrive() const;
  void arriveExpecting(int64_t bytes) const;
  /// Waits until the phase with this parity, an i32, is over. A new barrier is
  /// in an even phase.
  void wait(const Lanes &parity) const;

  CudaEmitter &b;
  Pointer address;
};

/// Lets the copy engine see the barriers that this thread has initialised.
void publishMbarriers(CudaEmitter &b);
/// The card may hold an earlier map of the same address, until this has run.
void acquireTensorMap(CudaEmitter &b, mlir::Value map);
/// Starts to copy a box, whose bytes then count towards `done`.
void copyBox(CudaEmitter &b, mlir::Value map, llvm::ArrayRef<Lanes> corner,
             Pointer to, const Mbarrier &done);

/// A warpgroup gives up registers, or waits until it can have so many.
void releaseRegisters(CudaEmitter &b, unsigned kept);
void claimRegisters(CudaEmitter &b, unsigned count);

/// Starts a group of `wgmma` steps on a tile of 64 x 128, one for each pair of
/// descriptors. `sums` are 32 pairs of neighbouring columns. Only another such
/// group may use the results before `awaitWgmma` has.
Values startWgmma(CudaEmitter &b, mlir::Type element, const Values &sums,
                  llvm::ArrayRef<std::pair<Lanes, Lanes>> descriptors);
/// Waits until only the newest group still reads its operands.
void awaitEarlierWgmma(CudaEmitter &b);
Values awaitWgmma(CudaEmitter &b, const Values &sums);

/// One step of a warp on a tile of 16 x 8. A thread has four words of the left
/// operand, two of the right one, and four sums.
Lanes mma(CudaEmitter &b, mlir::Type element, const Lanes &left,
          const Lanes &right, const Lanes &sums);

} // namespace mc2::cuda

#endif // MC2_COMPILER_BACKENDS_CUDA_HOPPER_H
