#include "compiler/passes/KernelSignature.h"
#include "compiler/passes/Passes.h"
#include "compiler/support/Matrices.h"
#include "compiler/target/Join.h"
#include "compiler/target/Product.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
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

  StringAttr name =
      definePacker(b, (kernel.getName() + ".pack_" + argument.getValue()).str(),
                   layout, cast<MemRefType>(weights.getType()), transposed);
  packers.push_back(b.getDictionaryAttr(
      {{"argument", argument},
       {"entry", name},
       {"panel_columns", b.getI64IntegerAttr(layout.columns)},
       {"row_group", b.getI64IntegerAttr(layout.rowGroup)}}));
  entry.set("packers", b.getArrayAttr(packers));
  kernel->setAttr(attr::kernel, entry.getDictionary(b.getContext()));
}

/// What `mc2.reduce` and `mc2.reduce_part` have in common: all rows of `lhs`
/// by all columns of `rhs`, with no plan and no outcome yet.
template <typename Op>
static Product describeProduct(CpuEmitter &b, Op op, Value lhs, Value rhs,
                               bool transposed) {
  PanelLayout layout =
      choosePanelLayout(b.getTarget(), op.getStep(), op.getInitAttr());
  Pointer packed = b.null(b.getI8Type());
  if (BlockArgument argument = asPackable(rhs)) {
    offerPacker(b, argument, layout, transposed);
    packed = b.pointer(rt::PackedOp::create(b, b.getPointerType(), rhs),
                       b.getI8Type());
  }
  Strided rows = b.inspect(asMatrix(b, lhs));
  Weights weights(b.inspect(rhs), transposed);
  return {
      .arithmetic = {&op.getStep(), &op.getCombine(), op.getInitAttr(), layout},
      .lhs = {rows.rows(), std::nullopt, rows.sizes[0]},
      .weights = weights,
      .packedWeights = packed,
      .column = 0,
      .columns = weights.columns};
}

template <typename Op>
static Finish describeFinish(CpuEmitter &b, Op op) {
  Finish finish{
      &op.getFinish(), {}, b.inspect(asMatrix(b, op.getOut())).rows()};
  for (Value extra : op.getExtras()) {
    bool isRow = cast<MemRefType>(extra.getType()).getRank() == 1;
    finish.extras.push_back(
        b.inspect(isRow ? extra : asMatrix(b, extra)).rows());
  }
  return finish;
}

static LogicalResult lower(CpuEmitter &b, ReduceOp op) {
  if (op.getComm())
    return op.emitOpError("goes across ranks; run mc2-overlap first");
  std::optional<ReduceForm> form = classify(op);
  if (!form)
    return failure();
  Product product = describeProduct(b, op, op.getInputs()[0], op.getInputs()[1],
                                    form == ReduceForm::TransposedProduct);
  product.plan = rt::PlanOp::create(b, b.getType<PlanType>(),
                                    product.weights.rows.get(b), op.getOrder());
  product.finish = describeFinish(b, op);
  if (op.getRows())
    product.resultRows = b.inspect(op.getRows()).first;
  emitProduct(b, product);
  return success();
}

static LogicalResult lower(CpuEmitter &b, ReducePartOp op) {
  Product product =
      describeProduct(b, op, op.getLhs(), op.getRhs(), op.getTransposed());
  Strided slot = b.inspect(op.getOut());
  product.lhs.table = b.inspect(op.getRows()).first;
  product.lhs.count = slot.sizes[0];
  product.column = b.index(op.getColumn());
  product.columns = slot.sizes[2];
  product.plan = op.getPlan();
  product.partials = slot;
  product.seed = op.getSeed();
  emitProduct(b, product);
  return success();
}

static LogicalResult lower(CpuEmitter &b, ReduceJoinOp op) {
  emitJoin(b, op, describeFinish(b, op));
  return success();
}

/// Upstream lowers a strided copy to a call into MLIR's test runtime.
static LogicalResult lower(CpuEmitter &b, memref::CopyOp op) {
  Strided source = b.inspect(asMatrix(b, op.getSource()));
  Rows destination = b.inspect(asMatrix(b, op.getTarget())).rows();
  Value bytes = arith::IndexCastOp::create(
      b, b.getI64Type(),
      (source.sizes[1] * source.first.getElementBytes()).get(b));
  b.loop(source.sizes[0], [&](Index row) {
    Pointer from = source.rows()[row];
    LLVM::MemcpyOp::create(b, destination[row].get(), from.get(), bytes,
                           /*isVolatile=*/false);
  });
  return success();
}

static LogicalResult verifyLowerable(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    if (isa<TensorType>(type))
      return op->emitOpError("is on tensors; run mc2-bufferize first");
    unsigned weights = isa<ReducePartOp>(op) ? 2 : 1;
    bool isWeights = isa<ReduceOp, ReducePartOp>(op) &&
                     operand.getOperandNumber() == weights;
    if (auto buffer = dyn_cast<BaseMemRefType>(type)) {
      auto ranked = dyn_cast<MemRefType>(buffer);
      if (!ranked || ranked.getRank() == 0 || !ranked.isStrided() ||
          (!isWeights && !ranked.isLastDimUnitStride()))
        return op->emitOpError()
               << "needs rows that are contiguous, but got " << type;
    }
  }
  for (Region &region : op->getRegions())
    if (failed(verifyElementwise(region)))
      return failure();
  return success();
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

    SmallVector<Operation *> work;
    module.walk([&](Operation *op) {
      if (isa<ReduceOp, ReducePartOp, ReduceJoinOp, memref::CopyOp>(op))
        work.push_back(op);
    });
    SymbolTable symbols(module);
    for (Operation *op : work) {
      CpuEmitter b(op, cpu, symbols);
      if (failed(verifyLowerable(op)) ||
          failed(
              TypeSwitch<Operation *, LogicalResult>(op)
                  .Case<ReduceOp, ReducePartOp, ReduceJoinOp, memref::CopyOp>(
                      [&](auto known) { return lower(b, known); })))
        return failure();
      op->erase();
    }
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
