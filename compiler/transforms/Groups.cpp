#include "compiler/transforms/Groups.h"

#include "compiler/builder/Matrices.h"
#include "compiler/transforms/SizeChecks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

/// `total`, plus the counts in one column.
static Index addGroup(Emitter &b, Value counts, Index group, Index total,
                      bool checks) {
  bool isTable = rankOf(counts) == 2;
  auto add = [&](Index source, const Values &earlier) {
    Values place{group.get(b)};
    if (isTable)
      place.insert(place.begin(), source.get(b));
    Index sum = b.index(earlier.front());
    Index count = b.index(arith::IndexCastOp::create(
        b, b.getIndexType(), memref::LoadOp::create(b, counts, place)));
    if (checks)
      b.require(b.both(0 <= count, count <= maxSize - sum),
                isTable ? "the count %d, in column %d of row %d, is impossible"
                        : "the count %d, at index %d, is impossible",
                {count, group, source});
    return Values{(sum + count).get(b)};
  };
  return b.index(
      b.fold(0, isTable ? b.dim(counts, 0) : 1, 1, total.get(b), add).front());
}

Index countRows(Emitter &b, Value counts) {
  auto add = [&](Index group, const Values &total) {
    return Values{
        addGroup(b, counts, group, b.index(total.front()), /*checks=*/true)
            .get(b)};
  };
  return b.index(
      b.fold(0, b.dim(counts, rankOf(counts) - 1), 1, Index(0).get(b), add)
          .front());
}

void requireCountsFit(Emitter &b, GroupedMatmulIntoOp op) {
  Index counted = countRows(b, op.getCounts()), rows = b.dim(op.getX(), 0);
  b.require(counted == rows, "the counts add up to %d, but there are %d rows",
            {counted, rows});
}

static Value selectMatrix(Emitter &b, Value matrices, Index position) {
  SmallVector<OpFoldResult> offsets(3, b.getIndexAttr(0)),
      sizes = memref::getMixedSizes(b, b.getLoc(), matrices),
      strides(3, b.getIndexAttr(1));
  offsets.front() = position.get(b);
  sizes.front() = b.getIndexAttr(1);
  auto type = cast<MemRefType>(matrices.getType());
  auto layout = StridedLayoutAttr::get(
      b.getContext(), ShapedType::kDynamic,
      ArrayRef(type.getStridesAndOffset().first).drop_front());
  return memref::SubViewOp::create(b,
                                   MemRefType::get(type.getShape().drop_front(),
                                                   type.getElementType(),
                                                   layout),
                                   matrices, offsets, sizes, strides);
}

void emitGroupMatmuls(TensorBuilder &b, GroupedMatmulIntoOp op, Index row,
                      Index rows) {
  auto multiply = [&](Index group, Index begin, Index end) {
    constexpr unsigned m = 0, n = 1, k = 2, loops = 3;
    b.reduceInto(
        {.inputs = {b.access(selectRows(b, op.getX(), begin, end - begin),
                             loops, {m, k}),
                    b.access(selectMatrix(b, op.getW(), group), loops, {k, n})},
         .order = b.getAttr<HalvingAttr>(matmulLeaf),
         .step = [&](ValueRange terms) { return b.fmaStep(terms); }},
        selectRows(b, op.getOut(), begin, end - begin));
  };
  b.fold(0, b.dim(op.getW(), 0), 1, Index(0).get(b),
         [&](Index group, const Values &earlier) {
           Index first = b.index(earlier.front());
           Index last =
               addGroup(b, op.getCounts(), group, first, /*checks=*/false);
           Index begin = max(first, row), end = min(last, row + rows);
           b.when(begin < end, [&] { multiply(group, begin, end); });
           return Values{last.get(b)};
         });
}

} // namespace mc2
