#include "compiler/builder/Matrices.h"
#include "compiler/conversion/to_kernels/Kernels.h"
#include "dialects/mc2/ParameterNames.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

namespace {

/// The operands of one matmul, as matrices.
struct Operands {
  Value lhs, rhs;
  bool transposed;
  Values extras;
  Value out;
};

/// Sees a reduction with further loops as a matmul for each position in them.
class BatchedMatmul {
public:
  BatchedMatmul(Emitter &b, ReduceOp op);
  /// Emits the further loops from the result's `axis` on.
  void emit(unsigned axis);

private:
  using Loop = std::optional<unsigned>;
  Value matrixOf(size_t operand, Loop rows, Loop columns);

  Emitter &b;
  ReduceOp op;
  SmallVector<Access> accesses;
  Loop m, n, k;
  DenseMap<unsigned, Value> positions;
};

} // namespace

static void createMatmul(Emitter &b, ReduceOp op, const Operands &operands) {
  Index terms = b.dim(operands.lhs, 1);
  Value plan;
  if (isa<IntegerAttr>(op.getInit()))
    requireExactInt8Sum(b, terms);
  else
    plan = rt::PlanOp::create(b, b.getType<PlanType>(), terms.get(b),
                              op.getTree());

  // A packed stack of matrices has no views, so the kernel picks its matrix.
  auto view = operands.rhs.getDefiningOp<memref::SubViewOp>();
  bool isOfStack = view && view.getSourceType().getRank() == 3 &&
                   isPackable(view.getSource());
  Value matrix = isOfStack ? getValueOrCreateConstantIndexOp(
                                 b, b.getLoc(), view.getMixedOffsets().front())
                           : nullptr;

  auto matmul = kernel::MatmulOp::create(
      b, operands.lhs, isOfStack ? view.getSource() : operands.rhs,
      operands.out, op.getInit(), operands.transposed, op.usesTensorCores());
  if (matrix)
    matmul.getMatrixMutable().assign(matrix);
  if (plan)
    matmul.getPlanMutable().assign(plan);
  if (op.getRows())
    matmul.getRowsMutable().assign(op.getRows());
  matmul.getExtrasMutable().assign(operands.extras);
  for (auto [from, to] :
       llvm::zip_equal(op->getRegions(), matmul->getRegions()))
    to.takeBody(from);
}

BatchedMatmul::BatchedMatmul(Emitter &b, ReduceOp op)
    : b(b), op(op), accesses(op.getAccesses()),
      n(accesses.back().loopOf(accesses.back().rank() - 1)),
      k(op.getReducedLoop()) {
  for (unsigned axis = 0; axis < accesses.back().rank(); ++axis)
    if (unsigned loop = accesses.back().map.getDimPosition(axis);
        accesses[0].axisOf(loop) && !accesses[1].axisOf(loop))
      m = loop;
}

/// An operand that lacks the loop `rows` repeats its one row. Without
/// `columns`, the matrix has one column.
Value BatchedMatmul::matrixOf(size_t operand, Loop rows, Loop columns) {
  const Access &access = accesses[operand];
  auto layout = memref::ExtractStridedMetadataOp::create(b, access.value);
  Index offset = b.index(layout.getOffset());
  for (unsigned axis = 0; axis < access.rank(); ++axis)
    if (Value position = positions.lookup(access.map.getDimPosition(axis)))
      offset = offset + b.index(position) * b.index(layout.getStrides()[axis]);

  SmallVector<OpFoldResult> sizes(2, b.getIndexAttr(1)),
      strides{b.getIndexAttr(0), b.getIndexAttr(1)};
  for (auto [side, loop] : llvm::enumerate(std::array{rows, columns})) {
    if (!loop)
      continue;
    if (std::optional<unsigned> axis = access.axisOf(*loop)) {
      sizes[side] = layout.getConstifiedMixedSizes()[*axis];
      strides[side] = layout.getConstifiedMixedStrides()[*axis];
    } else {
      const Access &out = accesses.back();
      sizes[side] = b.dim(out.value, out.axisOf(*loop).value_or(0)).get(b);
    }
  }
  return memref::ReinterpretCastOp::create(
      b, layout.getBaseBuffer(), OpFoldResult(offset.get(b)), sizes, strides);
}

void BatchedMatmul::emit(unsigned axis) {
  const Access &out = accesses.back();
  unsigned loop = out.map.getDimPosition(axis);
  if (loop == m)
    return emit(axis + 1);
  if (loop != n)
    return b.loop(b.dim(out.value, axis), [&](Index position) {
      positions[loop] = position.get(b);
      emit(axis + 1);
    });

  bool transposed = !accesses[1].endsWith(loop);
  Operands operands{.lhs = matrixOf(0, m, k),
                    .rhs = accesses[1].value,
                    .transposed = transposed};
  // Weights that are one matrix stay as they are, since they may come packed.
  if (accesses[1].rank() != 2)
    operands.rhs = transposed ? matrixOf(1, n, k) : matrixOf(1, k, n);
  for (size_t extra = 2; extra + 1 < accesses.size(); ++extra)
    operands.extras.push_back(
        matrixOf(extra, m, accesses[extra].endsWith(loop) ? n : std::nullopt));
  operands.out = matrixOf(accesses.size() - 1, m, n);
  createMatmul(b, op, operands);
}

static LogicalResult formMatmul(ReduceOp op, PatternRewriter &rewriter) {
  if (!isMatmul(op))
    return rewriter.notifyMatchFailure(op, "it is no matmul");
  Emitter b(op);
  if (std::optional<ReduceForm> form = classify(op))
    createMatmul(b, op,
                 {asMatrix(b, op.getInputs()[0]), op.getInputs()[1],
                  form == ReduceForm::TransposedMatmul, extrasAsMatrices(b, op),
                  asMatrix(b, op.getOut())});
  else
    BatchedMatmul(b, op).emit(0);
  rewriter.eraseOp(op);
  return success();
}

void populateMatmulPatterns(RewritePatternSet &patterns) {
  patterns.add(formMatmul);
}

void foldIntoMatmuls(kernel::DequantizeOp op) {
  Value weights = op.getOut();
  SmallVector<kernel::MatmulOp> readers;
  for (OpOperand &use : weights.getUses()) {
    auto matmul = dyn_cast<kernel::MatmulOp>(use.getOwner());
    if (matmul && &use == &matmul.getRhsMutable() && !matmul.getTransposed())
      readers.push_back(matmul);
    else if (use.getOwner() != op && !isa<ShapedDimOpInterface>(use.getOwner()))
      return;
  }
  if (!weights.getDefiningOp<memref::AllocOp>())
    return;
  for (kernel::MatmulOp matmul : readers) {
    matmul.getRhsMutable().assign(op.getW());
    matmul.getScaleMutable().assign(op.getScale());
    matmul.getOffsetMutable().assign(op.getOffset());
    matmul.getGroupMutable().assign(op.getGroup());
    matmul.getFirstRowMutable().assign(op.getFirstRow());
  }
  Value codes = op.getW();
  op.erase();
  // What is left asks only for its sizes, which are those of the integers.
  weights.replaceAllUsesWith(codes);
  weights.getDefiningOp()->erase();
}

} // namespace mc2
