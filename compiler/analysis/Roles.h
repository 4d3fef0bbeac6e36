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

private:
  void readArguments(mlir::func::FuncOp function);
  void addDefaultBatch(mlir::func::FuncOp function);
  void visit(mlir::Operation *op);
  void regroup(const Regrouping &regrouping, size_t group);
  void add(unsigned dimension, const Role &role);

  const SizeAnalysis &sizes;
  llvm::SmallVector<Role> roles;
  /// The dimensions that one was first merged from.
  llvm::DenseMap<unsigned, llvm::SmallVector<unsigned>> factors;
  bool hasChanged = false;
};

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_ROLES_H
