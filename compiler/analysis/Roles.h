// Follows batch, sequence and sharded dimensions through a function.
#ifndef MC2_COMPILER_ANALYSIS_ROLES_H
#define MC2_COMPILER_ANALYSIS_ROLES_H

#include "compiler/analysis/SizeAnalysis.h"

namespace mc2 {

/// What a dimension runs over, or what an integer is computed from.
struct Role {
  bool batch = false, sequence = false;
  /// Each rank holds a part of it.
  bool split = false;
  /// The ranks' parts are not runs that follow each other.
  bool interleaved = false;
  /// The argument that has this role first, and whether it says so itself.
  mlir::BlockArgument origin;
  bool isDefault = false;

  bool isTokens() const { return batch || sequence; }
};

class Roles {
public:
  Roles(mlir::func::FuncOp function, const SizeAnalysis &sizes);

  /// Of a tensor's axis, or of a scalar.
  Role of(mlir::Value value, int64_t axis = 0) const;
  Role ofLoop(mlir::Operation *op, unsigned loop) const;
  Role ofDimension(unsigned dimension) const { return roles[dimension]; }
  /// The classes that are a batch or a sequence by a mark, or by default.
  llvm::ArrayRef<unsigned> getMarkedTokens() const { return markedTokens; }

private:
  void readArguments(mlir::func::FuncOp function);
  void addDefaultBatch(mlir::func::FuncOp function);
  void propagate(mlir::func::FuncOp function, bool knowsShards);
  void visit(mlir::Operation *op);
  void regroup(mlir::Operation *op, const Regrouping &regrouping, size_t group);
  /// Whether both lists have a role only in their first dimension, and it
  /// stays.
  bool keepsFirst(llvm::ArrayRef<unsigned> from,
                  llvm::ArrayRef<unsigned> to) const;
  /// Returns how many of the first `parts` of `whole` may hold tokens.
  size_t followPlainTail(mlir::Operation *op, unsigned whole,
                         llvm::ArrayRef<unsigned> parts);
  void add(unsigned dimension, const Role &role);

  const SizeAnalysis &sizes;
  llvm::SmallVector<Role> roles;
  /// The dimensions that one was first merged from.
  llvm::DenseMap<unsigned, llvm::SmallVector<unsigned>> factors;
  /// How many neighbouring positions of a merged dimension share their token.
  llvm::DenseMap<unsigned, int64_t> plainTails;
  llvm::SmallVector<unsigned> markedTokens;
  bool hasChanged = false;
};

/// Joins the classes of sizes of which one is a slice of all of the other.
llvm::IntEqClasses joinAcrossSlices(mlir::func::FuncOp function,
                                    const SizeAnalysis &sizes);

bool declaresSharding(mlir::func::FuncOp function);

/// Whether `values` are known to be the same on all ranks. Only a function that
/// says what is sharded says that the rest is not.
bool areSameOnAllRanks(mlir::func::FuncOp function,
                       llvm::SetVector<mlir::Value> values);

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_ROLES_H
