// The state of the proof. InvarianceRules.cpp has the rule for each op, and
// Invariance.cpp carries dependences along and reports them.
#ifndef MC2_COMPILER_ANALYSIS_CHECKER_H
#define MC2_COMPILER_ANALYSIS_CHECKER_H

#include "compiler/analysis/ShardLayouts.h"
#include "compiler/analysis/TokenLayouts.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mc2::proof {

/// What a value may depend on, beyond its own token.
enum Dependence {
  /// Other requests, or a token's place among them. A result for the whole
  /// batch, such as a loss, may have this.
  OnBatch,
  /// The length of a sequence, or requests that are no longer told apart. No
  /// result may have this.
  OnPlace,
  /// The number of ranks, or which part each has.
  OnSplit,
  /// Harmless as such: a reduction on this rank, which a sum over ranks would
  /// continue in an order of its own.
  OnLocalSum,
  DependenceCount
};

struct Trace {
  /// Where it began, and why.
  mlir::Operation *origin = nullptr;
  std::string reason;
  Role role;
  /// The operand that brought it here; null at the origin.
  mlir::Value from;
};

using Traces = std::array<Trace, DependenceCount>;

class Checker {
public:
  Checker(mlir::func::FuncOp function, const SizeAnalysis &sizes,
          llvm::StringRef ignored)
      : function(function), sizes(sizes), ignored(ignored),
        roles(function, sizes), layouts(function, sizes, roles),
        shards(function, sizes, roles) {}

  llvm::LogicalResult run();
  bool hasExceptions();
  mlir::DictionaryAttr describeCoverage();

private:
  static constexpr llvm::StringLiteral hint =
      "if this is intended, mark the op with {mc2.meant}";
  static bool isMeant(mlir::Operation *op) {
    return op && op->hasAttr(attr::meant);
  }

  void visit(mlir::Operation *op);
  void visitControlFlow(mlir::Operation *op);
  /// Gives `value` the current traces that it lacks, and says if there were
  /// any.
  bool pass(mlir::Value value);
  void inherit(mlir::Value operand);
  void record(Dependence dependence, mlir::Operation *op,
              const llvm::Twine &reason, const Role &role = {});
  void read(mlir::Operation *op, mlir::Value operand);
  /// `op` does `what` to a dimension with `role`: "reduces across" ...
  void begin(mlir::Operation *op, const llvm::Twine &what, const Role &role,
             bool allowsSequence = false);
  /// The same for an op whose result holds requests in no known dimension.
  void loseOrigin(mlir::Operation *op, const llvm::Twine &what,
                  const Role &role);
  void visitOrdered(OrderedOpInterface op);
  void visitBroadcast(OrderedOpInterface op, const Access &operand);
  void visitLoops(OrderedOpInterface op);
  void visitReduction(ReduceOp op);
  void visitRankSum(ReduceOp op);
  void visitShape(mlir::Operation *op);
  void visitBody(mlir::Operation *inner, mlir::Operation *outer);
  void visitLookup(mlir::tensor::ExtractOp lookup, mlir::Operation *outer);
  void visitSlice(mlir::Operation *op, const Slice &slice);
  bool followsLoop(mlir::OpOperand &index, mlir::Operation *outer);
  void checkResult(mlir::OpOperand &result);
  void notePath(mlir::InFlightDiagnostic &error, mlir::Value end,
                Dependence dependence);
  void noteRole(mlir::InFlightDiagnostic &error, const Role &role);
  mlir::InFlightDiagnostic reject(mlir::Operation *op) {
    rejected.insert(op);
    return mlir::emitError(op->getLoc());
  }

  mlir::func::FuncOp function;
  const SizeAnalysis &sizes;
  llvm::StringRef ignored;
  Roles roles;
  TokenLayouts layouts;
  ShardLayouts shards;
  llvm::DenseMap<mlir::Value, Traces> traces;
  /// Those of the op that is being visited.
  Traces current;
  /// For a class of sizes, an integer that it was computed as.
  llvm::DenseMap<unsigned, mlir::Value> sizeSources;
  llvm::DenseSet<mlir::Operation *> rejected;
  /// A plain collective adds the parts that its caller has chosen, so no claim
  /// is made about another split.
  bool addsGivenParts = false;
};

} // namespace mc2::proof

#endif // MC2_COMPILER_ANALYSIS_CHECKER_H
