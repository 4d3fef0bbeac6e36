#include "compiler/conversion/to_kernels/Kernels.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mc2 {

/// Whether the last step of a matmul can read or write through `access`.
static bool isLaidOutLikeSum(const Access &access) {
  auto type = cast<MemRefType>(access.value.getType());
  return access.map.isMinorIdentity() && type.getRank() > 0 &&
         type.isLastDimUnitStride() && !type.getElementType().isInteger(1);
}

static MapOp findSoleReader(kernel::MatmulOp op) {
  Operation *next = op->getNextNode();
  while (next &&
         (isMemoryEffectFree(next) || isa<memref::AllocOp, RequireOp>(next)))
    next = next->getNextNode();
  auto map = dyn_cast_or_null<MapOp>(next);
  Value sum = op.getOut();
  if (!map || op.isPartial() || op.getRows() ||
      !sum.getDefiningOp<memref::AllocOp>() || !sum.hasNUses(2) ||
      !llvm::is_contained(map.getInputs(), sum))
    return nullptr;
  bool fits = map.getOuts().size() > 1 && map.getLoops() == 2 &&
              map.getInits().empty() && isPlainArithmetic(map.getRegion()) &&
              !usesF64(map) &&
              llvm::all_of(map.getAccesses(), isLaidOutLikeSum);
  return fits ? map : nullptr;
}

void foldMapIntoFinish(kernel::MatmulOp op) {
  MapOp map = findSoleReader(op);
  if (!map)
    return;
  emitRemark(map.getLoc(), "fused into the last step of the sum that it reads");
  op->moveBefore(map);
  Value sum = op.getOut();
  Block &finish = op.getFinish().front();
  Operation *yield = finish.getTerminator();
  IRMapping elements;
  for (auto [input, element] :
       llvm::zip_equal(map.getInputs(), map.getBody()->getArguments())) {
    if (input == sum) {
      elements.map(element, yield->getOperand(0));
      continue;
    }
    op.getExtrasMutable().append(input);
    elements.map(element, finish.addArgument(element.getType(), map.getLoc()));
  }
  yield->erase();
  auto b = OpBuilder::atBlockEnd(&finish);
  for (Operation &inner : *map.getBody())
    b.clone(inner, elements);
  op.getOutMutable().assign(map.getOuts().front());
  op.getMoreOutsMutable().assign(map.getOuts().drop_front());
  map.erase();
  sum.getDefiningOp()->erase();
}

} // namespace mc2
