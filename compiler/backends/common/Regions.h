// The scalar regions of ordered ops, applied to vectors.
#ifndef MC2_COMPILER_BACKENDS_COMMON_REGIONS_H
#define MC2_COMPILER_BACKENDS_COMMON_REGIONS_H

#include "compiler/builder/KernelEmitter.h"
#include "compiler/builder/Matrices.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Where in its loops a region is applied.
struct Place {
  int64_t lanes;
  /// For the first lane.
  llvm::ArrayRef<Index> positions;
  /// The loop that the lanes run along.
  std::optional<unsigned> loop;
  /// The arguments that are the same in all lanes.
  llvm::ArrayRef<bool> isUniform;
};

/// Emits `region` lane by lane. 16-bit floats are held as their bits, though an
/// argument may have been widened already, and an index as an i64.
Values applyRegion(KernelEmitter &b, mlir::Region &region,
                   mlir::ValueRange arguments, const Place &place);
/// For a region of plain arithmetic with one result.
mlir::Value applyRegion(KernelEmitter &b, mlir::Region &region,
                        mlir::ValueRange arguments);

/// Makes a function with `mc2.scalar` take, compute with and return vectors of
/// one lane, which is how `applyRegion` calls it.
void lowerScalarFunction(KernelEmitter &b, mlir::func::FuncOp function);

/// The elements of an operand along a loop, in the form that regions take.
class Line {
public:
  static Line contiguous(Pointer first) {
    return {first, std::nullopt, nullptr};
  }
  static Line strided(Pointer first, Index stride) {
    return {first, stride, nullptr};
  }
  /// Loads the element now.
  static Line uniform(Pointer first) {
    return {first, std::nullopt, first.load(1)};
  }

  bool isUniform() const { return element != nullptr; }
  mlir::Value load(KernelEmitter &b, Index position, int64_t lanes) const;
  void store(KernelEmitter &b, Index position, mlir::Value vector) const;

private:
  Line(Pointer first, std::optional<Index> stride, mlir::Value element)
      : first(first), stride(stride), element(element) {}

  Pointer first;
  std::optional<Index> stride;
  mlir::Value element;
};

/// Stores one element of a matmul's or a join's results, given its sum.
template <typename Op>
void finishElement(KernelEmitter &b, Op op, mlir::Value sum, Index row,
                   Index column) {
  Values arguments{sum};
  for (mlir::Value extra : op.getExtras())
    arguments.push_back(Line::contiguous(b.inspect(extra).rows()[row])
                            .load(b, isColumn(extra) ? 0 : column, 1));
  Values results = applyRegion(b, op.getFinish(), arguments, {.lanes = 1});
  for (auto [out, result] : llvm::zip_equal(op.getOuts(), results))
    b.inspect(out).at({row, column}).store(result);
}

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_REGIONS_H
