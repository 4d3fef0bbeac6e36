#include "compiler/passes/Passes.h"
#include "compiler/support/ExactOps.h"
#include "compiler/support/Matrices.h"
#include "compiler/target/Attention.h"
#include "compiler/target/Elementwise.h"
#include "compiler/target/Int8.h"
#include "compiler/target/ProductOps.h"
#include "compiler/target/Quantized.h"
#include "compiler/target/RowGroup.h"
#include "compiler/target/Sampler.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_CPUCODEGENPASS
#include "compiler/passes/Passes.h.inc"

static void lower(CpuEmitter &b, AttendOp op) { emitAttention(b, op); }
static void lower(CpuEmitter &b, DrawOp op) { emitSampler(b, op); }
static void lower(CpuEmitter &b, DecodeOp op) { emitDecoding(b, op); }

/// Upstream lowers a strided copy to a call into MLIR's test runtime.
static void lower(CpuEmitter &b, memref::CopyOp op) {
  Strided source = b.inspect(op.getSource());
  Rows destination = b.inspect(op.getTarget()).rows();
  Value bytes = arith::IndexCastOp::create(
      b, b.getI64Type(),
      (source.sizes[1] * source.first.getElementBytes()).get(b));
  b.loop(source.sizes[0], [&](Index row) {
    Pointer from = source.rows()[row];
    LLVM::MemcpyOp::create(b, destination[row].get(), from.get(), bytes,
                           /*isVolatile=*/false);
  });
}

/// Copies other than the tiles of a collective have any layout, and may be
/// large.
static void replaceByMap(memref::CopyOp op) {
  auto isMatrix = [](Type type) {
    auto buffer = dyn_cast<MemRefType>(type);
    return buffer && buffer.getRank() == 2 && buffer.isLastDimUnitStride();
  };
  auto type = dyn_cast<MemRefType>(op.getSource().getType());
  if (!type || (isa<rt::SendOp, scf::ForOp>(op->getParentOp()) &&
                llvm::all_of(op->getOperandTypes(), isMatrix)))
    return;
  Emitter b(op);
  auto map = MapOp::create(
      b, TypeRange(), op.getSource(), ValueRange(), op.getTarget(),
      b.getAffineMapArrayAttr(b.getMultiDimIdentityMap(type.getRank())));
  b.fill(map.getRegion(), type.getElementType(),
         [&](ValueRange element) { YieldOp::create(b, element); });
  op.erase();
}

static bool hasRowLoops(Operation *op) {
  auto reduction = dyn_cast<ReduceOp>(op);
  return reduction ? !isMatrixProduct(reduction) : isa<MapOp>(op);
}

static LogicalResult verifyLowerable(Operation *op) {
  auto reduction = dyn_cast<ReduceOp>(op);
  if (reduction && reduction.getComm())
    return op->emitOpError("goes across ranks; run mc2-overlap first");
  if (reduction && reduction.getRows() && !classify(reduction))
    return op->emitOpError("lists its rows, but is no product of two matrices");
  if (auto init = op->getAttrOfType<IntegerAttr>("init");
      init &&
      (hasRowLoops(op) || !isInt8Dot(op->getRegion(0), op->getRegion(1), init)))
    return op->emitOpError("sums in i32, but is no product of two i8 matrices");
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    if (isa<TensorType>(type))
      return op->emitOpError("is on tensors; run mc2-bufferize first");
    unsigned weights = isa<ReducePartOp>(op) ? 2 : isa<DecodeOp>(op) ? 0 : 1;
    bool takesAnyStrides =
        hasRowLoops(op) || (isa<ReduceOp, ReducePartOp, DecodeOp>(op) &&
                            operand.getOperandNumber() == weights);
    if (auto buffer = dyn_cast<BaseMemRefType>(type)) {
      auto ranked = dyn_cast<MemRefType>(buffer);
      if (!ranked || !ranked.isStrided() ||
          (!takesAnyStrides && !ranked.isLastDimUnitStride()))
        return op->emitOpError()
               << "needs rows that are contiguous, but got " << type;
    }
  }
  for (Region &region : op->getRegions())
    if (failed(verifyElementwise(region)))
      return failure();
  return success();
}

/// Whether ops before `op` may as well run after it.
static bool leavesBuffersAlone(Operation *op) {
  return isMemoryEffectFree(op) || isa<memref::AllocOp, RequireOp>(op);
}

/// Takes the first op of `work`, and those that follow on from it.
static RowGroup takeGroup(ArrayRef<Operation *> &work) {
  RowGroup group(work.consume_front());
  for (Operation *next = group.getLast()->getNextNode(); next && !work.empty();
       next = next->getNextNode()) {
    if (next == work.front() && hasRowLoops(next) && group.tryAdd(next))
      work.consume_front();
    else if (!leavesBuffersAlone(next))
      break;
  }
  return group;
}

namespace {

struct CpuCodegen : impl::CpuCodegenPassBase<CpuCodegen> {
  using Base::Base;

  LogicalResult generate(const CpuTarget &cpu) {
    ModuleOp module = getOperation();
    if (auto earlier = module->getAttrOfType<StringAttr>(attr::target);
        earlier && earlier != cpu.name)
      return module.emitError()
             << "was generated for " << earlier.getValue()
             << ", so it cannot be compiled for " << cpu.name;
    module->setAttr(attr::target, StringAttr::get(&getContext(), cpu.name));

    module.walk(replaceByMap);
    SmallVector<Operation *> ops;
    module.walk([&](Operation *op) {
      if (isa<MapOp, ReduceOp, ReducePartOp, ReduceJoinOp, AttendOp, DrawOp,
              DecodeOp, memref::CopyOp>(op))
        ops.push_back(op);
    });
    for (Operation *op : ops)
      if (failed(verifyLowerable(op)))
        return failure();

    SymbolTable symbols(module);
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!function->removeAttr(attr::scalar))
        continue;
      if (failed(verifyElementwise(function.getBody())))
        return failure();
      CpuEmitter b(function, cpu, symbols);
      lowerScalarFunction(b, function);
    }
    // Products look for these, so they go last.
    SmallVector<DecodeOp> leftToProducts;
    for (ArrayRef<Operation *> work = ops; !work.empty();) {
      if (hasRowLoops(work.front())) {
        RowGroup group = takeGroup(work);
        CpuEmitter b(group.getLast(), cpu, symbols);
        group.lower(b);
        continue;
      }
      Operation *op = work.consume_front();
      CpuEmitter b(op, cpu, symbols);
      if (auto decoding = dyn_cast<DecodeOp>(op)) {
        requireScalesFit(b, decoding);
        if (feedsOnlyProducts(decoding)) {
          leftToProducts.push_back(decoding);
          continue;
        }
      }
      TypeSwitch<Operation *>(op)
          .Case<ReduceOp, ReducePartOp, ReduceJoinOp, AttendOp, DrawOp,
                DecodeOp, memref::CopyOp>([&](auto known) { lower(b, known); });
      op->erase();
    }
    for (DecodeOp decoding : leftToProducts)
      decoding.erase();
    return success();
  }

  void runOnOperation() override {
    const CpuTarget *cpu = findCpuTarget(target);
    if (!cpu)
      getOperation().emitError(describeUnknownTarget(target));
    if (!cpu || failed(generate(*cpu)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mc2
