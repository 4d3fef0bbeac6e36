// The patterns that replace a source's ops by ordered ones.
#ifndef MC2_COMPILER_CONVERSION_TO_ORDERED_PATTERNS_H
#define MC2_COMPILER_CONVERSION_TO_ORDERED_PATTERNS_H

#include "compiler/builder/TensorBuilder.h"

#include "mlir/IR/PatternMatch.h"

#include <functional>

namespace mc2 {

/// Replaces an op by the values that a function builds. The function declines
/// by building nothing, and returning no value or a null one.
class OrderingPattern : public mlir::RewritePattern {
public:
  using Build = std::function<Values(TensorBuilder &, mlir::Operation *)>;

  OrderingPattern(mlir::MLIRContext *context, llvm::StringRef root, Build build)
      : RewritePattern(root, /*benefit=*/1, context), build(std::move(build)) {}
  /// This one is offered every op.
  OrderingPattern(mlir::MLIRContext *context, Build build)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context),
        build(std::move(build)) {}

  mlir::LogicalResult
  matchAndRewrite(mlir::Operation *op,
                  mlir::PatternRewriter &rewriter) const override {
    // The builder has no listener, because all that it builds is legal.
    TensorBuilder b(op);
    Values results = build(b, op);
    if (results.empty() || !results.front())
      return rewriter.notifyMatchFailure(op, "it has no ordered form");
    rewriter.replaceOp(op, b.finishReplacement(results));
    return mlir::success();
  }

private:
  Build build;
};

/// `build` takes a `TensorBuilder` and the op, and returns one value or
/// several.
template <typename Build>
void addOrdering(mlir::RewritePatternSet &patterns, Build build) {
  using Op = typename llvm::function_traits<Build>::template arg_t<1>;
  patterns.add<OrderingPattern>(patterns.getContext(), Op::getOperationName(),
                                [build](TensorBuilder &b, mlir::Operation *op) {
                                  return Values{build(b, llvm::cast<Op>(op))};
                                });
}

/// Adds those for the matmuls and collectives of the mc2 dialect.
void populateNamedOpPatterns(mlir::RewritePatternSet &patterns);
/// Adds those for all-to-all, and for the ops for experts.
void populateExchangePatterns(mlir::RewritePatternSet &patterns);
/// Adds those for norms, softmax, attention and the like.
void populateLayerOpPatterns(mlir::RewritePatternSet &patterns);

// These two set `hasFailed` once they have reported an error.

void populateLinalgPatterns(mlir::RewritePatternSet &patterns, bool &hasFailed);
/// Adds those for element-wise ops on tensors, and for the ops of `tensor` that
/// make elements.
void populateTensorPatterns(mlir::RewritePatternSet &patterns, bool &hasFailed);

// These work along the last dimension.

mlir::Value createSoftmax(TensorBuilder &b, mlir::Value x);
mlir::Value createRmsNorm(TensorBuilder &b, mlir::Value x, mlir::Value gamma,
                          mlir::Value epsilon);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_ORDERED_PATTERNS_H
