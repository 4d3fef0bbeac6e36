// Finds the sizes in a function on tensors that must be equal.
#ifndef MC2_COMPILER_PASSES_SIZEANALYSIS_H
#define MC2_COMPILER_PASSES_SIZEANALYSIS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/IntEqClasses.h"

namespace mc2 {

class SizeAnalysis {
public:
  /// A class of equal sizes. The fields are those of the manifest.
  struct Dimension {
    std::optional<int64_t> size, totalOf, shareOf, leaf;
  };

  /// Reports an error for an op that cannot be lowered, and for sizes that
  /// contradict each other.
  static std::optional<SizeAnalysis> run(mlir::func::FuncOp function);

  llvm::ArrayRef<Dimension> getDimensions() const { return dimensions; }
  /// The class of a tensor's axis, or of a value of type `index`.
  unsigned dimensionOf(mlir::Value value, int64_t axis = 0) const {
    return classes[ids.at({value, axis})];
  }

private:
  /// Something known about one size, and so about its class.
  struct Fact {
    std::optional<int64_t> Dimension::*field;
    unsigned id;
    int64_t value;
    mlir::Location location;
  };

  unsigned idOf(mlir::Value value, int64_t axis = 0);
  void declare(mlir::Value value);
  mlir::LogicalResult visit(mlir::Operation *op);
  template <typename Op>
  void relate(Op op);
  mlir::LogicalResult collectFacts();

  llvm::DenseMap<std::pair<mlir::Value, int64_t>, unsigned> ids;
  llvm::IntEqClasses classes;
  llvm::SmallVector<Fact> facts;
  llvm::SmallVector<Dimension> dimensions;
};

} // namespace mc2

#endif // MC2_COMPILER_PASSES_SIZEANALYSIS_H
