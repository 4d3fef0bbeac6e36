// One step of a matmul for one panel: finds its weights, and chooses its
// instructions.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMULSTEP_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMULSTEP_H

#include "compiler/backends/common/PlanReader.h"
#include "compiler/backends/cpu/matmul/MatmulLoops.h"

namespace mc2::cpu {

/// Of a sum, and of an element of a packed left operand.
inline constexpr int64_t wordBytes = 4;

/// Some rows of a block, for one panel.
struct PanelTask {
  Index row, rows;
  /// Counted from the first column that is computed.
  Index column;
  Pointer stack;
  /// The thread's `scratchBytes`.
  Pointer scratch;
  /// With it, there is one row, and `rows` counts the panels of a group. They
  /// begin so many columns apart.
  std::optional<Index> spacing;
};

/// A step, or a slice of one, with its packed left operand.
struct PackedStep : Step {
  /// Holds the ExponentFloor of paired rows.
  Pointer header;
  /// The task's first row.
  Pointer lhs;
};

/// The step's terms, which for int8 are four times its words.
std::pair<Index, Index> termsOf(const Matmul &matmul, const Step &step);

class StepEmitter {
public:
  /// `mayPair` says whether paired weights meet a paired left operand, and
  /// `isInPlace` whether whole panels are read without packing.
  StepEmitter(CpuEmitter &b, const Matmul &matmul, Index blockRows,
              mlir::Value mayPair, mlir::Value isSliced, mlir::Value isInPlace)
      : b(b), matmul(matmul), layout(matmul.arithmetic.layout),
        blockRows(blockRows), levelStride(blockRows * layout.columns),
        mayPair(mayPair), isSliced(isSliced), isInPlace(isInPlace) {}

  Index scratchBytes();
  void emit(const PanelTask &task, const PackedStep &step);
  /// For a task with a `spacing`, on packed floats.
  void emitForGroup(const PanelTask &task, const PackedStep &step);

private:
  MicroKernelCall describeCall(const PanelTask &task, const PackedStep &step,
                               Pointer rhs);
  Rows findStart(const PanelTask &task, const Step &step);
  Rows findResult(const PanelTask &task, const Step &step);
  Lookahead findUnpackedAhead(Index row, Index column);
  Index prefetchDistance(const PanelTask &task);

  void emitQuantizedStep(const PanelTask &task, const PackedStep &step,
                         const Scales &scales);
  void emitInPlaceStep(const PanelTask &task, const PackedStep &step);
  void emitPackedStep(const PanelTask &task, const PackedStep &step);
  void emitInt8Call(const MicroKernelCall &call);
  void emitFloatCall(const PanelTask &task, MicroKernelCall call);
  void emitPairedCall(const PanelTask &task, const PackedStep &step,
                      Pointer panel, const MicroKernelCall &call);

  mlir::Type sumType() const { return matmul.arithmetic.init.getType(); }
  bool hasNarrowFloats() const { return layout.getElementBytes() == 2; }

  // The scratch holds a step of weights, packed on the way; room for integers
  // that come unpacked, or for a left operand that is paired in vain; and a
  // step of weights in f32.
  Index panelBytes();
  Index spareBytes();
  static Pointer panelOf(const PanelTask &task) { return task.scratch; }
  Pointer spareOf(const PanelTask &task) { return task.scratch + panelBytes(); }
  Pointer widenedOf(const PanelTask &task) {
    return spareOf(task) + spareBytes();
  }

  CpuEmitter &b;
  const Matmul &matmul;
  const PanelLayout &layout;
  Index blockRows, levelStride;
  mlir::Value mayPair, isSliced, isInPlace;
};

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMULSTEP_H
