#include "compiler/builder/Emitter.h"
#include "compiler/conversion/to_kernels/Kernels.h"
#include "compiler/numerics/Sampling.h"
#include "dialects/mc2/BlockFormat.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace mc2 {

static Index toIndex(Emitter &b, Value integer) {
  return b.index(arith::IndexCastOp::create(b, b.getIndexType(), integer));
}

static void requireShapesFit(Emitter &b, AttentionIntoOp op) {
  Index heads = b.dim(op.getQ(), 1), groups = b.dim(op.getK(), 1);
  b.require(heads / max(groups, 1) * groups == heads,
            "q has %d heads, which is no multiple of the %d of k",
            {heads, groups});
  for (auto [name, mask] : {std::pair<StringRef, Value>{"mask", op.getMask()},
                            {"keep", op.getKeep()}})
    for (int64_t axis = 0; mask && axis < 3; ++axis) {
      Index size = b.dim(mask, axis), whole = b.dim(op.getQ(), axis);
      b.require(b.select(size == 1, whole, size) == whole,
                "dimension %d of " + name +
                    " is %d, but must be 1 or that of q, %d",
                {axis, size, whole});
    }
  if (!op.getLengths())
    return;
  Index keys = b.dim(op.getK(), 2);
  b.loop(b.dim(op.getLengths(), 0), [&](Index each) {
    Index length =
        toIndex(b, memref::LoadOp::create(b, op.getLengths(), each.get(b)));
    b.require(b.both(-1 <= length, length <= keys),
              "sequence %d has the length %d, but there are %d keys",
              {each, length, keys});
  });
}

/// Checks each entry of the table that a token needs: that of its own block,
/// and with `readsPast` those before it. The others may hold anything.
template <typename Op>
static void requireBlocksExist(Emitter &b, Op op, Value cache, bool readsPast) {
  auto load = [&](Value buffer, ArrayRef<Index> place) {
    auto indices =
        llvm::map_to_vector(place, [&](Index each) { return each.get(b); });
    return toIndex(b, memref::LoadOp::create(b, buffer, indices));
  };
  auto isBelow = [&](Index value, Index end) {
    Value hasBegun = 0 <= value;
    return b.both(hasBegun, value < end);
  };
  Index blocks = b.dim(cache, 0), size = b.dim(cache, 2);
  Index requests = b.dim(op.getTable(), 0), pages = b.dim(op.getTable(), 1);
  Index tokens = b.dim(op.getPositions(), 1);
  // Neighbours mostly have one request, whose first entries are then known.
  auto visit = [&](Index number, const Values &known) {
    Index sequence = number / tokens;
    Index request = load(op.getRequests(), sequence);
    Index position = load(op.getPositions(), {sequence, number % tokens});
    b.require(isBelow(request, requests),
              "sequence %d has the request %d, but the table has %d rows",
              {sequence, request, requests});
    b.require(isBelow(position, pages * size),
              "sequence %d has the position %d, but the table has room for %d "
              "blocks of %d keys",
              {sequence, position, pages, size});
    Index end = position / size + 1;
    Index begin =
        readsPast ? b.select(request == b.index(known[0]), b.index(known[1]), 0)
                  : end - 1;
    b.loop(begin, end, 1, [&](Index page) {
      Index block = load(op.getTable(), {request, page});
      b.require(isBelow(block, blocks),
                "table[%d, %d] is %d, but the cache has %d blocks",
                {request, page, block, blocks});
    });
    return Values{request.get(b), max(begin, end).get(b)};
  };
  b.fold(0, b.dim(op.getPositions(), 0) * tokens, 1,
         {Index(0).get(b), Index(0).get(b)}, visit);
}

static LogicalResult formWriteCache(WriteCacheIntoOp op,
                                    PatternRewriter &rewriter) {
  Emitter b(op);
  requireBlocksExist(b, op, op.getCache(), /*readsPast=*/false);
  rewriter.replaceOpWithNewOp<kernel::WriteCacheOp>(op, TypeRange(),
                                                    op->getOperands());
  return success();
}

static LogicalResult formAttention(AttentionIntoOp op,
                                   PatternRewriter &rewriter) {
  Emitter b(op);
  requireShapesFit(b, op);
  if (op.getWindow()) {
    Index window = toIndex(b, op.getWindow());
    b.require(0 <= window, "window is %d, but must not be negative", {window});
  }
  if (op.getTable())
    requireBlocksExist(b, op, op.getK(), /*readsPast=*/true);
  Value plan =
      rt::PlanOp::create(b, b.getType<PlanType>(), b.dim(op.getQ(), 3).get(b),
                         b.getAttr<HalvingAttr>(matmulLeaf));
  rewriter.replaceOpWithNewOp<kernel::AttentionOp>(
      op, op.getQ(), op.getK(), op.getV(), op.getScale(), op.getCausal(),
      op.getLengths(), op.getPositions(), op.getMask(), op.getKeep(),
      op.getWindow(), op.getTable(), op.getRequests(), plan, op.getOut(),
      /*schedule=*/nullptr);
  return success();
}

static LogicalResult formSample(SampleIntoOp op, PatternRewriter &rewriter) {
  Emitter b(op);
  Index tokens = b.dim(op.getLogits(), 1);
  b.require(b.both(0 < tokens, tokens <= sampling::maxTokens),
            "logits has %d columns, but needs 1 to %d",
            {tokens, sampling::maxTokens});
  rewriter.replaceOpWithNewOp<kernel::SampleOp>(op, TypeRange(),
                                                op->getOperands());
  return success();
}

static LogicalResult formDequantize(DequantizeIntoOp op,
                                    PatternRewriter &rewriter) {
  // This is beyond any number of rows, and yet safe to add to.
  constexpr int64_t endlessGroup = int64_t{1} << 60;
  Emitter b(op);
  Index given = toIndex(b, op.getGroup()), first = toIndex(b, op.getFirstRow());
  Index rows = b.dim(op.getW(), 0), groups = b.dim(op.getScale(), 0);
  b.require(0 <= given, "group is %d, but must not be negative", {given});
  Value hasBegun = 0 <= first;
  b.require(b.both(hasBegun, first < endlessGroup / 2),
            "first_row is %d, which is no row", {first});
  b.require(b.select(given == 0, groups, 1) == 1,
            "scale has %d rows, so group must say how many rows of w share one",
            {groups});
  Index group = b.select(given == 0, endlessGroup, min(given, endlessGroup));
  Index needed = b.select(rows == 0, 0, ceilDiv(first + rows, group));
  b.require(needed <= groups,
            "%d rows of w in groups of %d need %d rows of scale, but it has %d",
            {first + rows, given, needed, groups});
  rewriter.replaceOpWithNewOp<kernel::DequantizeOp>(
      op, op.getW(), op.getScale(), op.getOffset(), group.get(b), first.get(b),
      op.getOut(), /*schedule=*/nullptr);
  return success();
}

static LogicalResult formBlockMatmul(BlockMatmulIntoOp op,
                                     PatternRewriter &rewriter) {
  Emitter b(op);
  Index terms = b.dim(op.getX(), 1), count = b.dim(op.getCodes(), 1);
  Index bytes = b.dim(op.getCodes(), 2), columns = b.dim(op.getScales(), 2);
  Index needed = ceilDiv(terms, blocks::terms);
  b.require(count == needed,
            "x has %d columns, which make %d blocks, but codes has %d",
            {terms, needed, count});
  int64_t narrow = blocks::bytesFor(4), wide = blocks::bytesFor(8);
  b.require(b.select(bytes == narrow, wide, bytes) == wide,
            "a block of codes has %d bytes, but needs %d for int4 or %d for "
            "int8",
            {bytes, narrow, wide});
  b.require(columns == blocks::columns,
            "a panel of scales has %d columns, but needs %d",
            {columns, blocks::columns});
  rewriter.replaceOpWithNewOp<kernel::BlockMatmulOp>(op, TypeRange(),
                                                     op->getOperands());
  return success();
}

/// Upstream would lower a strided copy to a call into MLIR's test runtime.
static LogicalResult formCopy(memref::CopyOp op, PatternRewriter &rewriter) {
  auto type = dyn_cast<MemRefType>(op.getSource().getType());
  if (!type)
    return rewriter.notifyMatchFailure(op, "its source has no rank");
  auto isMatrix = [](Type each) {
    auto buffer = dyn_cast<MemRefType>(each);
    return buffer && buffer.getRank() == 2 && buffer.isLastDimUnitStride();
  };
  if (isa<rt::SendOp, scf::ForOp>(op->getParentOp()) &&
      llvm::all_of(op->getOperandTypes(), isMatrix)) {
    rewriter.replaceOpWithNewOp<kernel::CopyOp>(
        op, op.getSource(), op.getTarget(), /*schedule=*/nullptr);
    return success();
  }
  // Copies other than the tiles of a collective have any layout, and may be
  // large enough for several threads.
  Emitter b(op);
  auto map = MapOp::create(
      b, TypeRange(), op.getSource(), ValueRange(), op.getTarget(),
      b.getAffineMapArrayAttr(b.getMultiDimIdentityMap(type.getRank())));
  b.fill(map.getRegion(), type.getElementType(),
         [&](ValueRange element) { YieldOp::create(b, element); });
  rewriter.eraseOp(op);
  return success();
}

void populateLayerKernelPatterns(RewritePatternSet &patterns) {
  patterns.add(formAttention);
  patterns.add(formWriteCache);
  patterns.add(formSample);
  patterns.add(formDequantize);
  patterns.add(formBlockMatmul);
  patterns.add(formCopy);
}

} // namespace mc2
