// Says which token each position of a dimension belongs to. Equal sizes do not
// show that: batch x sequence and sequence x batch are equally long.
#ifndef MC2_COMPILER_ANALYSIS_TOKENLAYOUTS_H
#define MC2_COMPILER_ANALYSIS_TOKENLAYOUTS_H

#include "compiler/analysis/Roles.h"

namespace mc2 {

/// Gives each class of sizes one layout, which is a row-major product of
/// factors. How the layouts are found does not matter to the proof, because
/// each op is then checked against them.
class TokenLayouts {
public:
  TokenLayouts(mlir::func::FuncOp function, const SizeAnalysis &sizes,
               const Roles &roles);

  /// Whether `op` reshapes or deals out rows so that tokens trade elements.
  bool mixesTokens(mlir::Operation *op) const;
  /// Whether two of the tensor's factors run over the same requests.
  bool pairsRequests(mlir::Value tensor) const;
  /// Whether the dimension has one position for each token, and no others.
  bool isOneFactor(mlir::Value tensor, int64_t axis) const;
  /// Whether the tensor's tokens were cut into groups, and its dimensions are
  /// not all the pieces in their order.
  bool hasLoosePieces(mlir::Value tensor) const;

private:
  struct Factor {
    /// A piece counts groups of tokens, or the places in a group.
    enum Kind { Plain, Tokens, Piece } kind;
    /// It is 0 if it is dynamic.
    int64_t size;
    /// A plain factor of a static size needs none.
    unsigned dimension = 0;
    bool operator==(const Factor &) const = default;
  };
  using Layout = llvm::SmallVector<Factor>;

  /// One group of a reshape.
  struct Product {
    mlir::Operation *op;
    unsigned whole;
    llvm::SmallVector<unsigned> parts;
  };

  void joinDimensions(mlir::func::FuncOp function);
  unsigned dimensionOf(mlir::Value tensor, int64_t axis) const;
  Factor factorOf(unsigned dimension, Factor::Kind kind) const;
  /// Returns nothing for a dimension of tokens that has no layout yet.
  std::optional<Layout> find(unsigned dimension) const;
  Layout layoutOf(unsigned dimension) const;
  Layout flatten(llvm::ArrayRef<unsigned> dimensions) const;
  Layout flatten(mlir::Value tensor) const;
  bool agree(const Layout &left, const Layout &right) const;

  void makeTokens(unsigned dimension);
  void propagate();
  bool divide(const Product &product, Layout rest);
  bool cutPart(Layout &rest, unsigned part, bool fromBack);
  void guess(const Product &product);

  const SizeAnalysis &sizes;
  const Roles &roles;
  /// Classes of sizes that hold the same tokens in the same order.
  llvm::IntEqClasses same;
  /// The classes whose rows are dealt out to the ranks, or gathered from them.
  llvm::DenseSet<unsigned> dealt;
  llvm::DenseSet<unsigned> holdTokens;
  llvm::SmallVector<Product> products;
  llvm::DenseMap<unsigned, Layout> layouts;
  /// The pieces of each cut, and what they were cut from.
  llvm::SmallVector<std::pair<Layout, Layout>> cuts;
  llvm::DenseSet<mlir::Operation *> mixing;
};

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_TOKENLAYOUTS_H
