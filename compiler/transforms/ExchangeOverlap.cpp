#include "compiler/transforms/ExchangeOverlap.h"

#include "compiler/builder/Matrices.h"
#include "compiler/transforms/Groups.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

/// Whether `op` is a local matmul that can be done a few rows at a time. Its
/// first operand is then its rows.
static bool isRowMatmul(Operation *op) {
  auto matmul = dyn_cast_or_null<ReduceOp>(op);
  if (!matmul)
    return isa_and_nonnull<GroupedMatmulIntoOp>(op);
  return !matmul.getComm() && !matmul.getRows() && classify(matmul) &&
         rankOf(matmul.getOut()) == 2;
}

static void emitRowsOf(TensorBuilder &b, Operation *op, Index row, Index rows) {
  if (auto grouped = dyn_cast<GroupedMatmulIntoOp>(op))
    return emitGroupMatmuls(b, grouped, row, rows);
  SmallVector<Access> accesses = getAccesses(op);
  std::optional<unsigned> m = accesses.back().loopOf(0);
  Values operands = llvm::map_to_vector(accesses, [&](const Access &access) {
    return access.loopOf(0) == m ? selectRows(b, access.value, row, rows)
                                 : access.value;
  });
  b.clone(*op)->setOperands(operands);
}

static bool leavesBuffersAlone(Operation *op) {
  return isMemoryEffectFree(op) ||
         isa<memref::AllocOp, RequireOp, TotalSizeOp>(op);
}

/// Whether it at most reads them, as the loops that add up counts do.
static bool writesNothing(Operation *op) {
  return !op->walk([](Operation *inner) {
              bool isHarmless =
                  leavesBuffersAlone(inner) || isa<memref::LoadOp>(inner) ||
                  inner->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
              return isHarmless ? WalkResult::advance()
                                : WalkResult::interrupt();
            }).wasInterrupted();
}

/// The matmul before `op`, if only `op` needs its result.
static Operation *findProducer(ExchangeOp op) {
  Operation *earlier = op->getPrevNode();
  while (earlier && writesNothing(earlier))
    earlier = earlier->getPrevNode();
  Value input = op.getInput();
  if (!input || !isRowMatmul(earlier) ||
      getAccesses(earlier).back().value != input ||
      !input.getDefiningOp<memref::AllocOp>() || input.getNumUses() != 2)
    return nullptr;
  return earlier;
}

static Operation *findConsumer(ExchangeOp op) {
  Operation *next = op->getNextNode();
  while (next && leavesBuffersAlone(next))
    next = next->getNextNode();
  if (!isRowMatmul(next) || next->getOperand(0) != op.getOut() ||
      countUsesOfMemory(next, op.getOut()) != 1)
    return nullptr;
  return next;
}

/// A result that the caller leaves out is one row that repeats. An exchange
/// fills rows in pieces, and they are read back, so it takes scratch instead.
static void giveMemoryIfLeftOut(func::FuncOp function, BlockArgument result) {
  Emitter b(&function.front().front());
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
  auto layout = memref::ExtractStridedMetadataOp::create(b, result);
  Index rows = b.index(layout.getSizes()[0]);
  Value isLeftOut = b.both(b.index(layout.getStrides()[0]) == 0, 1 < rows);
  auto type = cast<MemRefType>(result.getType());
  Value scratch = memref::AllocOp::create(
      b,
      MemRefType::get({ShapedType::kDynamic, ShapedType::kDynamic},
                      type.getElementType()),
      ValueRange{b.select(isLeftOut, rows, 0).get(b), layout.getSizes()[1]});
  Value memory = arith::SelectOp::create(
      b, isLeftOut, memref::CastOp::create(b, type, scratch), result);
  for (OpOperand *use : uses)
    use->set(memory);
}

static void lower(ExchangeOp op) {
  Operation *producer = findProducer(op), *consumer = findConsumer(op);
  TensorBuilder b(consumer ? consumer : op.getOperation());
  for (Operation *matmul : {producer, consumer}) {
    if (matmul)
      emitRemark(matmul->getLoc(), "fused with its exchange: between servers, "
                                   "rows travel while others are multiplied");
    if (auto grouped = dyn_cast_or_null<GroupedMatmulIntoOp>(matmul))
      requireCountsFit(b, grouped);
  }

  Values matrices;
  for (Value buffer : Values{op.getInput(), op.getBySource(), op.getByExpert(),
                             op.getIds(), op.getActive(), op.getOut()})
    matrices.push_back(buffer ? asMatrix(b, buffer) : nullptr);
  Value phases = rt::ExchangeOp::create(
      b, b.getIndexType(), op.getKind(), matrices[0], matrices[1], matrices[2],
      matrices[3], matrices[4], matrices[5], op.getComm());

  auto computeRuns = [&](Operation *matmul, Value runs) {
    b.loop(0, b.dim(runs, 0), 2, [&](Index run) {
      Index row = b.index(memref::LoadOp::create(b, runs, run.get(b)));
      Index rows = b.index(memref::LoadOp::create(b, runs, (run + 1).get(b)));
      emitRowsOf(b, matmul, row, rows);
    });
  };
  Type table = MemRefType::get({ShapedType::kDynamic}, b.getIndexType());
  b.loop(b.index(phases) + 1, [&](Index iteration) {
    if (producer)
      computeRuns(producer, rt::DueOp::create(b, table, iteration.get(b)));
    Value arrived = rt::AdvanceOp::create(b, table, iteration.get(b));
    if (consumer)
      computeRuns(consumer, arrived);
  });
  for (Operation *done : {producer, op.getOperation(), consumer})
    if (done)
      done->erase();
}

void overlapExchanges(func::FuncOp function) {
  auto exchanges = llvm::to_vector(function.getOps<ExchangeOp>());
  for (ExchangeOp op : exchanges) {
    Value out = op.getOut();
    while (auto cast = out.getDefiningOp<memref::CastOp>())
      out = cast.getSource();
    if (auto result = dyn_cast<BlockArgument>(out);
        result && rankOf(result) == 2 &&
        function.getArgAttr(result.getArgNumber(), attr::optional))
      giveMemoryIfLeftOut(function, result);
  }
  for (ExchangeOp op : exchanges)
    lower(op);
  for (auto op :
       llvm::make_early_inc_range(function.getOps<GroupedMatmulIntoOp>())) {
    TensorBuilder b(op);
    requireCountsFit(b, op);
    emitGroupMatmuls(b, op, 0, b.dim(op.getX(), 0));
    op.erase();
  }
}

} // namespace mc2
