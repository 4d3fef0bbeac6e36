#include "dialects/mc2rt/Ops.h"

#include "abi/kernel_abi.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mc2::rt;

#include "dialects/mc2rt/Dialect.cpp.inc"
#include "dialects/mc2rt/Enums.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/mc2rt/Types.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/mc2rt/Ops.cpp.inc"

void RTDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialects/mc2rt/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/mc2rt/Ops.cpp.inc"
      >();
}

static void nameResults(Operation *op, OpAsmSetValueNameFn setName,
                        ArrayRef<StringRef> names) {
  for (auto [result, name] : llvm::zip_equal(op->getResults(), names))
    setName(result, name);
}

void ScheduleOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName,
              {"schedule", "tiles", "max_rows", "handover", "own", "join"});
}

void TileOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(
      *this, setName,
      {"column", "columns", "rows", "own_rows", "own_row", "own_offset"});
}

void PartOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"part", "row", "position"});
}

void PlanSizeOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"steps", "levels"});
}

void PlanStepOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName,
              {"begin", "end", "start", "merges", "level", "output"});
}

LogicalResult ScheduleOp::verify() {
  bool sums = getCollective() != Collective::AllGather;
  if (sums != static_cast<bool>(getTerms()) || sums != getOrder().has_value())
    return emitOpError() << stringifyCollective(getCollective())
                         << (sums ? " needs terms and an order"
                                  : " takes no terms or order");
  return success();
}

static LogicalResult refuseArguments(Operation *op, StringRef expected) {
  return op->emitOpError() << "region takes ("
                           << op->getRegion(0).getArgumentTypes()
                           << "), but must take " << expected;
}

LogicalResult SendOp::verify() {
  auto types = getRegion().getArgumentTypes();
  auto slot = types.size() == 1 ? dyn_cast<MemRefType>(types[0]) : nullptr;
  if (!slot || slot.getRank() < 2 || slot.getRank() > 3)
    return refuseArguments(*this, "a memref of two or three dimensions");
  return success();
}

LogicalResult ReceiveOp::verify() {
  auto types = getRegion().getArgumentTypes();
  if (types.size() != 1 || !isa<PartsType>(types[0]))
    return refuseArguments(*this, "!mc2.parts");
  return success();
}

LogicalResult AttemptOp::verify() {
  if (!isa<FunctionOpInterface>((*this)->getParentOp()))
    return emitOpError() << "is in '" << (*this)->getParentOp()->getName()
                         << "', but must be directly in a function";
  for (Operation &other : (*this)->getBlock()->without_terminator())
    if (&other != getOperation() &&
        (!other.isBeforeInBlock(*this) || !isMemoryEffectFree(&other)))
      return emitOpError() << "must hold all of the kernel, but '"
                           << other.getName() << "' is outside it";
  return success();
}

LogicalResult TensorMapOp::verify() {
  constexpr size_t fields = sizeof(mc2_tensor_map) / sizeof(int64_t) - 1;
  if (getFields().size() != fields)
    return emitOpError() << "has " << getFields().size()
                         << " fields, but needs " << fields;
  return success();
}

LogicalResult ParallelOp::verify() {
  Type index = IndexType::get(getContext());
  if (getRegion().getArgumentTypes() != TypeRange{index, index})
    return refuseArguments(*this, "two indices: the task and the thread");
  return success();
}
