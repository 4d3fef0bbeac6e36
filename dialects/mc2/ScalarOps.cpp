#include "dialects/mc2/ScalarOps.h"

#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

bool isElementType(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return isa<Float64Type, Float32Type, BFloat16Type, Float16Type, IndexType>(
      type);
}

mc2_dtype toDType(Type type) {
  assert(isElementType(type) && "no kernel takes this type");
  if (type.isInteger(1))
    return MC2_U8;
  // The table has MLIR's names, and an index is an i64.
  return parseDType(llvm::to_string(type)).value_or(MC2_I64);
}

int64_t getElementBytes(Type type) {
  return type.isIndex() ? 8 : llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}

bool isDivision(Operation *op) {
  return isa<DivSIOp, DivUIOp, RemSIOp, RemUIOp, FloorDivSIOp, CeilDivSIOp,
             CeilDivUIOp>(op);
}

bool isExactKind(Operation *op) {
  return isa<AddFOp, SubFOp, MulFOp, DivFOp, NegFOp, MaximumFOp, MinimumFOp,
             CmpFOp, math::FmaOp, math::AbsFOp, math::SqrtOp, math::CopySignOp,
             MathOp, SelectOp, SIToFPOp, UIToFPOp, FPToSIOp, FPToUIOp, AddIOp,
             SubIOp, MulIOp, AndIOp, OrIOp, XOrIOp, ShLIOp, ShRSIOp, ShRUIOp,
             MinSIOp, MinUIOp, MaxSIOp, MaxUIOp, CmpIOp, ExtSIOp, ExtUIOp,
             TruncIOp, IndexCastOp, IndexCastUIOp, math::AbsIOp>(op) ||
         isDivision(op);
}

bool usesF64(Operation *op) {
  auto isF64 = [](Type type) { return getElementTypeOrSelf(type).isF64(); };
  return llvm::any_of(op->getOperandTypes(), isF64) ||
         llvm::any_of(op->getResultTypes(), isF64);
}

bool isExactInF64(Operation *op) {
  // A bitcast or a copied sign would show which NaN the CPU has made.
  return isa<ExtFOp, TruncFOp, ConstantOp, tensor::ExtractOp, memref::LoadOp>(
             op) ||
         (isExactKind(op) && !isa<MathOp, math::FmaOp, math::CopySignOp>(op));
}

static bool hasCode(Operation *op) {
  if (op->getNumResults() != 1 || !isElementType(op->getResult(0).getType()) ||
      (usesF64(op) && !isExactInF64(op)))
    return false;
  if (auto narrowing = dyn_cast<TruncFOp>(op))
    return narrowing.getType().isF32() && usesF64(op) &&
           !narrowing.getRoundingmode();
  auto isWide = [](Type type) {
    return isElementType(type) && !isa<BFloat16Type, Float16Type>(type);
  };
  if (isa<RoundOp, IndexOp, BitcastOp, ExtFOp, tensor::ExtractOp,
          memref::LoadOp>(op))
    return true;
  return (isExactKind(op) || isa<ConstantOp, func::CallOp>(op)) &&
         llvm::all_of(op->getOperandTypes(), isWide) &&
         isWide(op->getResult(0).getType());
}

LogicalResult verifyElementwise(Region &region) {
  for (Operation &op : region.getOps()) {
    if (isa<YieldOp, func::ReturnOp, cf::BranchOp, cf::CondBranchOp>(op))
      continue;
    if (auto math = dyn_cast<ArithFastMathInterface>(op))
      if (FastMathFlagsAttr flags = math.getFastMathFlagsAttr();
          flags && flags.getValue() != FastMathFlags::none)
        return op.emitOpError() << "has " << flags
                                << ", which would let the CPU choose the bits";
    if (!hasCode(&op))
      return op.emitOpError()
             << "cannot be lowered in " << region.getParentOp()->getName()
             << ", which takes IEEE operations on f32, integer operations, "
                "arith.extf, mc2.round and mc2.math";
  }
  return success();
}

bool isPlainArithmetic(Region &region) {
  return llvm::none_of(region.getOps(), [](Operation &op) {
    return isa<IndexOp, tensor::ExtractOp, memref::LoadOp>(op) ||
           isDivision(&op);
  });
}

} // namespace mc2
