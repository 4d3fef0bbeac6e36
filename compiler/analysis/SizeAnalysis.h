// Finds the sizes in a function on tensors that must be equal.
#ifndef MC2_COMPILER_ANALYSIS_SIZEANALYSIS_H
#define MC2_COMPILER_ANALYSIS_SIZEANALYSIS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/ReshapeOpsUtils.h"
#include "llvm/ADT/IntEqClasses.h"

namespace mc2 {

class OrderedOpInterface;

/// An op that merges dimensions, or splits them.
struct Regrouping {
  mlir::Value whole, parts;
  /// For each dimension of `whole`, those of `parts`.
  llvm::SmallVector<mlir::ReassociationIndices, 4> groups;

  static std::optional<Regrouping> of(mlir::Operation *op);
  /// A group without its dimensions of size 1.
  llvm::SmallVector<int64_t> factorsOf(size_t group) const;
};

/// An op that reads or writes a box within a tensor.
struct Slice {
  mlir::Value whole, part;
  llvm::SmallVector<mlir::OpFoldResult> offsets, sizes, strides;
  /// For each dimension of `whole`, that of `part`, unless it is dropped.
  llvm::SmallVector<std::optional<int64_t>> axes;

  static std::optional<Slice> of(mlir::Operation *op);
};

class SizeAnalysis {
public:
  /// One size as the sum, difference, product or quotient of two others.
  struct Formula {
    char operation;
    unsigned left, right;
  };
  /// A class of equal sizes. The fields are those of the manifest.
  struct Dimension {
    std::optional<int64_t> size, totalOf, shareOf, leaf;
    /// The number of an argument of the function.
    std::optional<int64_t> sumOf;
    std::optional<Formula> formula;
  };

  /// Reports an error for sizes that contradict each other. An op that it does
  /// not know ties no sizes.
  static std::optional<SizeAnalysis> run(mlir::func::FuncOp function);

  llvm::ArrayRef<Dimension> getDimensions() const { return dimensions; }
  /// The class of a tensor's axis, or of an integer.
  unsigned dimensionOf(mlir::Value value, int64_t axis = 0) const {
    return classes[ids.at({value, axis})];
  }
  /// The class of one of the loops of an ordered op, as its inputs see it.
  std::optional<unsigned> dimensionOfLoop(mlir::Operation *op,
                                          unsigned loop) const;
  /// Whether the slice has each index of the whole's `axis`, in its order.
  bool takesAll(const Slice &slice, int64_t axis) const;
  /// Whether a loop takes each of those indices in turn, through this slice.
  bool stepsThrough(const Slice &slice, int64_t axis) const;

private:
  /// Something known about one size, and so about its class.
  struct Fact {
    std::optional<int64_t> Dimension::*field;
    unsigned id;
    int64_t value;
    mlir::Location location;
  };

  unsigned newId();
  unsigned idOf(mlir::Value value, int64_t axis = 0);
  unsigned idOfSize(mlir::OpFoldResult size, mlir::Location location);
  void declare(mlir::Value value);
  void tie(mlir::Value tensor, llvm::ArrayRef<mlir::OpFoldResult> sizes);
  void tie(mlir::Value tensor, mlir::Value other);
  void relateLoops(mlir::Operation *op);
  void relateLookups(mlir::Operation *op);
  void relate(const Regrouping &regrouping);
  void relate(OrderedOpInterface op);
  void noteSum(mlir::Value size, mlir::Value integers);
  mlir::LogicalResult visit(mlir::Operation *op);
  mlir::LogicalResult collectFacts();

  llvm::DenseMap<std::pair<mlir::Value, int64_t>, unsigned> ids;
  unsigned idCount = 0;
  llvm::IntEqClasses classes;
  llvm::SmallVector<Fact> facts;
  llvm::SmallVector<std::pair<unsigned, Formula>> formulas;
  llvm::SmallVector<Dimension> dimensions;
};

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_SIZEANALYSIS_H
