#include "compiler/target/ProductOps.h"

#include "compiler/support/Matrices.h"
#include "compiler/support/Names.h"
#include "compiler/target/Int8.h"
#include "compiler/target/Join.h"
#include "compiler/target/Product.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

/// The kernel's argument that `weights` is, if the caller may pack it.
static BlockArgument asPackable(Value weights) {
  auto argument = dyn_cast<BlockArgument>(weights);
  auto kernel = argument
                    ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp())
                    : nullptr;
  return kernel && kernel.getArgAttr(argument.getArgNumber(), attr::packable)
             ? argument
             : nullptr;
}

/// Defines the function that packs `weights`, and lists it in the kernel's
/// entry for the manifest, unless it is there already.
static void offerPacker(CpuEmitter &b, BlockArgument weights,
                        const PanelLayout &layout, bool transposed) {
  auto kernel = cast<func::FuncOp>(weights.getOwner()->getParentOp());
  StringAttr argument =
      b.getStringAttr(getArgumentName(kernel, weights.getArgNumber()));
  NamedAttrList entry(kernel->getAttrOfType<DictionaryAttr>(attr::kernel));
  SmallVector<Attribute> packers;
  if (auto listed = dyn_cast_or_null<ArrayAttr>(entry.get("packers")))
    packers.assign(listed.begin(), listed.end());
  for (Attribute packer : packers)
    if (cast<DictionaryAttr>(packer).get("argument") == argument)
      return;

  std::string wanted =
      (kernel.getName() + ".pack_" + argument.getValue()).str();
  auto type = cast<MemRefType>(weights.getType());
  StringAttr name = type.getElementType().isInteger() && !layout.hasQuads()
                        ? defineCodePacker(b, wanted, type)
                        : definePacker(b, wanted, layout, type, transposed);
  packers.push_back(b.getDictionaryAttr(
      {{"argument", argument},
       {"entry", name},
       {"panel_columns", b.getI64IntegerAttr(layout.columns)},
       {"row_group", b.getI64IntegerAttr(layout.rowGroup)}}));
  entry.set("packers", b.getArrayAttr(packers));
  kernel->setAttr(attr::kernel, entry.getDictionary(b.getContext()));
}

/// Null if the caller has not packed `rhs`, or cannot. It may be one of a stack
/// of matrices.
static Pointer findPacked(CpuEmitter &b, Value rhs, const Weights &matrix,
                          const PanelLayout &layout, bool transposed) {
  auto chosen = rhs.getDefiningOp<memref::SubViewOp>();
  bool isOfStack = chosen && chosen.getSourceType().getRank() == 3;
  BlockArgument argument = asPackable(isOfStack ? chosen.getSource() : rhs);
  if (!argument)
    return b.null(b.getI8Type());
  offerPacker(b, argument, layout, transposed);
  Pointer packed = b.pointer(
      rt::PackedOp::create(b, b.getPointerType(), argument), b.getI8Type());
  if (!isOfStack)
    return packed;
  Index position = b.index(getValueOrCreateConstantIndexOp(
      b, b.getLoc(), chosen.getMixedOffsets().front()));
  Pointer own = packed + position * matrix.getPackedBytes(layout);
  return b.select(packed.isNull(), packed, own);
}

/// The op that would write `weights`, if the products are to do its work.
static DecodeOp findDecoding(Value weights) {
  for (Operation *user : weights.getUsers())
    if (auto op = dyn_cast<DecodeOp>(user);
        op && op.getOut() == weights && feedsOnlyProducts(op))
      return op;
  return nullptr;
}

/// The layout of `weights`, or of the integers that stand for them.
static Strided inspectWeights(CpuEmitter &b, Value weights) {
  DecodeOp decoding = findDecoding(weights);
  return b.inspect(decoding ? decoding.getW() : weights);
}

/// What `mc2.reduce` and `mc2.reduce_part` have in common: all rows of `lhs`
/// by all columns of `weights`, which are in `rhs`, with no plan and no outcome
/// yet.
template <typename Op>
static Product describeProduct(CpuEmitter &b, Op op, const Strided &lhs,
                               Value rhs, const Strided &weights,
                               bool transposed) {
  PanelLayout layout =
      choosePanelLayout(b.getTarget(), op.getStep(), op.getInitAttr());
  Weights matrix(weights, transposed);
  std::optional<Scales> scales;
  if (DecodeOp decoding = findDecoding(rhs)) {
    rhs = decoding.getW();
    scales = Scales::of(b, decoding);
    layout = {b.getF32Type(), layout.columns, /*rowGroup=*/1};
  }
  Pointer packed = findPacked(b, rhs, matrix, layout, transposed);
  return {
      .arithmetic = {&op.getStep(), &op.getCombine(), op.getInitAttr(), layout},
      .lhs = {lhs.rows(), std::nullopt, lhs.sizes[0]},
      .weights = matrix,
      .packedWeights = packed,
      .scales = scales,
      .column = 0,
      .columns = matrix.columns};
}

template <typename Op>
static Finish describeFinish(CpuEmitter &b, Op op, ValueRange extras) {
  Finish finish{
      &op.getFinish(), {}, b.inspect(asMatrix(b, op.getOut())).rows()};
  for (Value extra : extras)
    finish.extras.push_back({b.inspect(extra).rows(), !isColumn(extra)});
  return finish;
}

/// A sum of integers needs no order, so this takes the place of any other plan.
static Value planWords(CpuEmitter &b, Index terms) {
  b.require(terms <= MC2_MAX_INT8_TERMS,
            "K is %d, but a sum of more than %d products of int8 could "
            "overflow an int32",
            {terms, MC2_MAX_INT8_TERMS});
  return rt::PlanOp::create(b, b.getType<PlanType>(),
                            ceilDiv(terms, termsPerWord).get(b),
                            b.getAttr<HalvingAttr>(MC2_MAX_INT8_TERMS));
}

static void emitWholeProduct(CpuEmitter &b, ReduceOp op, Product product) {
  Index terms = product.weights.rows;
  product.plan = product.arithmetic.layout.hasQuads()
                     ? planWords(b, terms)
                     : rt::PlanOp::create(b, b.getType<PlanType>(),
                                          terms.get(b), op.getTree());
  if (op.getRows())
    product.resultRows = b.inspect(op.getRows()).first;
  emitProduct(b, product);
}

/// One product for each position in the loops from the result's `axis` on, but
/// for its columns and the loop `m` of its rows.
static void emitProducts(CpuEmitter &b, ReduceOp op, std::optional<unsigned> m,
                         SmallVector<Strided> operands, unsigned axis = 0) {
  SmallVector<Access> accesses = op.getAccesses();
  unsigned loop = accesses.back().map.getDimPosition(axis);
  if (loop == m)
    return emitProducts(b, op, m, operands, axis + 1);
  if (axis + 1 < accesses.back().rank())
    return b.loop(operands.back().sizes[axis], [&](Index position) {
      for (auto [access, operand] : llvm::zip_equal(accesses, operands))
        if (std::optional<unsigned> own = access.axisOf(loop))
          operand.first = operand.first + position * operand.strides[*own];
      emitProducts(b, op, m, operands, axis + 1);
    });

  // A loop that an operand lacks has the size 1 there.
  auto matrixOf = [&](size_t operand, std::optional<unsigned> rows,
                      std::optional<unsigned> columns) {
    Strided matrix{operands[operand].first, {}, {}};
    for (std::optional<unsigned> each : {rows, columns}) {
      std::optional<unsigned> own =
          each ? accesses[operand].axisOf(*each) : std::nullopt;
      matrix.sizes.push_back(own ? operands[operand].sizes[*own]
                                 : b.index(Index(1).get(b)));
      matrix.strides.push_back(own ? operands[operand].strides[*own] : 0);
    }
    return matrix;
  };
  std::optional<unsigned> k = op.getReducedLoop();
  bool transposed = !accesses[1].endsWith(loop);
  Product product = describeProduct(
      b, op, matrixOf(0, m, k), op.getInputs()[1],
      transposed ? matrixOf(1, loop, k) : matrixOf(1, k, loop), transposed);
  Finish finish{
      &op.getFinish(), {}, matrixOf(accesses.size() - 1, m, loop).rows()};
  for (size_t extra = 2; extra + 1 < accesses.size(); ++extra)
    finish.extras.push_back(
        {matrixOf(extra, m, loop).rows(), accesses[extra].endsWith(loop)});
  product.finish = finish;
  emitWholeProduct(b, op, product);
}

void lower(CpuEmitter &b, ReduceOp op) {
  Value lhs = op.getInputs()[0], rhs = op.getInputs()[1];
  if (std::optional<ReduceForm> form = classify(op)) {
    Strided rows = b.inspect(asMatrix(b, lhs));
    Product product = describeProduct(b, op, rows, rhs, inspectWeights(b, rhs),
                                      form == ReduceForm::TransposedProduct);
    product.finish = describeFinish(b, op, extrasAsMatrices(b, op));
    return emitWholeProduct(b, op, product);
  }
  SmallVector<Access> accesses = op.getAccesses();
  std::optional<unsigned> m;
  for (unsigned axis = 0; axis < accesses.back().rank(); ++axis)
    if (unsigned loop = accesses.back().map.getDimPosition(axis);
        accesses[0].axisOf(loop) && !accesses[1].axisOf(loop))
      m = loop;
  emitProducts(b, op, m,
               llvm::map_to_vector(accesses, [&](const Access &access) {
                 return b.inspect(access.value);
               }));
}

void lower(CpuEmitter &b, ReducePartOp op) {
  Strided rows = b.inspect(op.getLhs());
  Product product =
      describeProduct(b, op, rows, op.getRhs(), inspectWeights(b, op.getRhs()),
                      op.getTransposed());
  Strided slot = b.inspect(op.getOut());
  product.lhs.table = b.inspect(op.getRows()).first;
  product.lhs.count = slot.sizes[0];
  product.column = b.index(op.getColumn());
  product.columns = slot.sizes[2];
  product.partials = slot;
  if (product.arithmetic.layout.hasQuads()) {
    product.plan = planWords(b, product.weights.rows);
  } else {
    product.plan = op.getPlan();
    product.seed = op.getSeed();
  }
  emitProduct(b, product);
}

void lower(CpuEmitter &b, ReduceJoinOp op) {
  emitJoin(b, op, describeFinish(b, op, op.getExtras()));
}

} // namespace mc2
