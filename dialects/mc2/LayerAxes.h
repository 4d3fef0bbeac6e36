// The shapes of the ops that keep their operands from the source to the kernel.
#ifndef MC2_DIALECTS_MC2_LAYERAXES_H
#define MC2_DIALECTS_MC2_LAYERAXES_H

#include "dialects/mc2/ShapeChecks.h"

namespace mc2 {

template <typename Op>
llvm::SmallVector<Axes> getAttentionAxes(Op op, mlir::Value y) {
  return {{"q", op.getQ(), "bhid"},
          {"k", op.getK(), op.getTable() ? "pgjd" : "bgjd"},
          {"v", op.getV(), op.getTable() ? "pgje" : "bgje"},
          {"lengths", op.getLengths(), "b"},
          {"positions", op.getPositions(), "bi"},
          {"mask", op.getMask(), "???j"},
          {"keep", op.getKeep(), "???j"},
          {"table", op.getTable(), "rn"},
          {"requests", op.getRequests(), "b"},
          {"y", y, "bhie"}};
}

template <typename Op>
mlir::LogicalResult verifyAttention(Op op, mlir::Value y) {
  if (!op.getTable() != !op.getRequests())
    return op.emitOpError("takes a table and requests together");
  if ((op.getTable() || op.getWindow()) && !op.getPositions())
    return op.emitOpError("needs positions for a table or a window");
  if (op.getTable() &&
      (op.getCausal() || op.getLengths() || op.getMask() || op.getKeep()))
    return op.emitOpError("with a table, hides keys only by positions and "
                          "window");
  if (failed(verifyAxes(op, getAttentionAxes(op, y))))
    return mlir::failure();
  int64_t heads =
      llvm::cast<mlir::ShapedType>(op.getQ().getType()).getDimSize(1);
  int64_t groups =
      llvm::cast<mlir::ShapedType>(op.getK().getType()).getDimSize(1);
  if (heads > 0 && groups >= 0 && (groups == 0 || heads % groups != 0))
    return op.emitOpError() << "q has " << heads << " heads, which is no "
                            << "multiple of the " << groups << " of k";
  return mlir::success();
}

template <typename Op>
llvm::SmallVector<Axes> getWriteCacheAxes(Op op, mlir::Value y) {
  return {{"x", op.getX(), "bgid"},
          {"cache", op.getCache(), "pgjd"},
          {"table", op.getTable(), "rn"},
          {"requests", op.getRequests(), "b"},
          {"positions", op.getPositions(), "bi"},
          {"y", y, "pgjd"}};
}

template <typename Op>
llvm::SmallVector<Axes> getSampleAxes(Op op, mlir::Value y) {
  return {{"logits", op.getLogits(), "rv"},
          {"seeds", op.getSeeds(), "r"},
          {"positions", op.getPositions(), "r"},
          {"temperature", op.getTemperature(), "r"},
          {"top_k", op.getTopK(), "r"},
          {"top_p", op.getTopP(), "r"},
          {"y", y, "r"}};
}

template <typename Op>
llvm::SmallVector<Axes> getDequantizeAxes(Op op, mlir::Value y) {
  return {{"w", op.getW(), "kn"},
          {"scale", op.getScale(), "gn"},
          {"offset", op.getOffset(), "gn"},
          {"y", y, "kn"}};
}

template <typename Op>
llvm::SmallVector<Axes> getBlockMatmulAxes(Op op, mlir::Value y) {
  return {{"x", op.getX(), "mk"},
          {"codes", op.getCodes(), "pbq"},
          {"scales", op.getScales(), "pbc"},
          {"bias", op.getBias(), "pc"},
          {"y", y, "mpc"}};
}

} // namespace mc2

#endif // MC2_DIALECTS_MC2_LAYERAXES_H
