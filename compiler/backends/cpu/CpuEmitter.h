// An emitter that knows the vector unit, and the register tile of its op.
#ifndef MC2_COMPILER_BACKENDS_CPU_CPUEMITTER_H
#define MC2_COMPILER_BACKENDS_CPU_CPUEMITTER_H

#include "abi/Targets.h"
#include "compiler/backends/cpu/schedule/Schedules.h"
#include "compiler/builder/KernelEmitter.h"

namespace mc2::cpu {

/// The fields of a `#mc2cpu.micro_kernel`.
struct Tile {
  static Tile of(MicroKernelAttr schedule, const Target &target) {
    return {schedule.getRows(),
            schedule.getVectors(),
            schedule.getVectors() * target.vectors.lanes,
            schedule.getUnroll(),
            schedule.getUnrollFromRows(),
            schedule.getPrefetchStreams(),
            schedule.getPrefetchWindow()};
  }

  int64_t rows, vectors;
  /// A panel of packed weights is as wide.
  int64_t columns;
  int64_t unroll, unrollFromRows, prefetchStreams, prefetchWindow;
};

class CpuEmitter : public KernelEmitter {
public:
  /// Only ops that multiply matrices have a tile.
  CpuEmitter(mlir::Operation *op, mlir::SymbolTable &symbols,
             const VectorUnit &unit, const Tile &tile = {})
      : KernelEmitter(op, symbols), lanes(unit.lanes), bf16Dot(unit.bf16Dot),
        int8Dot(unit.int8Dot), bytePairs(unit.bytePairs), tile(tile) {}

  /// Covers [0, count) with whole vectors and then single lanes, so that
  /// nothing past the end is touched. `body` takes the position and the lanes.
  void forEachVector(Index count,
                     llvm::function_ref<void(Index, int64_t)> body) {
    Index whole = count - count % lanes;
    loop(0, whole, lanes, [&](Index position) { body(position, lanes); });
    loop(whole, count, 1, [&](Index position) { body(position, 1); });
  }

  const int64_t lanes;
  const llvm::StringRef bf16Dot, int8Dot, bytePairs;
  const Tile tile;
};

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_CPUEMITTER_H
