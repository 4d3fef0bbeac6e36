#include "compiler/Passes.h"
#include "compiler/analysis/ControlFlow.h"
#include "compiler/analysis/Invariance.h"
#include "compiler/builder/Matrices.h"
#include "compiler/transforms/InPlace.h"
#include "compiler/transforms/KernelSignature.h"
#include "compiler/transforms/SizeChecks.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ParameterNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/Bufferize.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace mc2 {

#define GEN_PASS_DEF_BUFFERIZEPASS
#include "compiler/Passes.h.inc"

static MemRefType getBufferTypeFor(Type type, bool isPackable) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<int64_t> strides(tensor.getRank(), ShapedType::kDynamic);
  // Packing reads weights with any strides.
  if (!isPackable && !strides.empty())
    strides.back() = 1;
  return MemRefType::get(tensor.getShape(), tensor.getElementType(),
                         StridedLayoutAttr::get(type.getContext(), 0, strides));
}

/// A scalar is passed as a tensor without dimensions.
static void passScalarsAsTensors(func::FuncOp function) {
  Emitter b(&function.front().front());
  for (Value argument : function.getArguments()) {
    if (!isElementType(argument.getType()))
      continue;
    argument.setType(RankedTensorType::get({}, argument.getType()));
    auto scalar = tensor::ExtractOp::create(b, argument, ValueRange());
    argument.replaceAllUsesExcept(scalar, scalar);
  }
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     function.getResultTypes()));
}

static LogicalResult verifyLowerable(func::FuncOp function) {
  SmallVector<Operation *> program = getProgram(function);
  for (Operation &op : llvm::make_pointee_range(program)) {
    // LLVM would carry it as an f32, and call a library to narrow it again.
    if (isControlFlow(&op) &&
        llvm::any_of(op.getResultTypes(),
                     llvm::IsaPred<BFloat16Type, Float16Type>))
      return op.emitOpError(
          "gives a 16-bit float; make that a tensor, or an f32");
    bool hasElements = llvm::all_of(op.getResultTypes(), [](Type type) {
      auto tensor = dyn_cast<RankedTensorType>(type);
      return isElementType(tensor ? tensor.getElementType() : type);
    });
    if (!hasElements || !isOrderedOp(&op) ||
        op.getNumResults() < isa<DestinationStyleOpInterface>(op))
      return op.emitOpError(
          "cannot be lowered: docs/guide/programs.md lists the ops "
          "and types that kernels take");
  }
  return success();
}

/// Appends a buffer argument for each result, and returns those.
static Values addResultBuffers(func::FuncOp function) {
  Values buffers;
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    unsigned position = function.getNumArguments();
    std::ignore = function.insertArgument(
        position, getBufferTypeFor(type, /*isPackable=*/false),
        function.getResultAttrDict(index), function.getLoc());
    buffers.push_back(function.getArgument(position));
  }
  std::ignore = function.eraseResults(BitVector(buffers.size(), true));
  return buffers;
}

static LogicalResult moveBoundaryToBuffers(func::FuncOp function,
                                           const SizeAnalysis &sizes) {
  SmallVector<BlockArgument> inputs =
      llvm::filter_to_vector(function.getArguments(), [](Value argument) {
        return !isa<CommType>(argument.getType());
      });
  Operation *terminator = function.front().getTerminator();
  Values results = terminator->getOperands();
  SmallVector<Boundary> boundaries;
  for (BlockArgument input : inputs)
    boundaries.push_back(
        {getArgumentName(function, input.getArgNumber()), input, input});
  for (auto [index, result] : llvm::enumerate(results))
    boundaries.push_back({getResultName(function, index), result, nullptr});
  Values resultBuffers = addResultBuffers(function);

  Emitter b(terminator);
  terminator->setOperands({});
  for (auto [result, buffer] :
       llvm::zip_equal(MutableArrayRef(boundaries).take_back(results.size()),
                       resultBuffers)) {
    MaterializeInDestinationOp::create(b, Type(), result.tensor, buffer,
                                       /*restrict=*/true, /*writable=*/true);
    result.buffer = buffer;
  }

  b.setInsertionPointToStart(&function.front());
  for (BlockArgument input : inputs) {
    Type type = input.getType();
    bool isPackable = findColumnAxis(input).has_value();
    if (isPackable)
      function.setArgAttr(input.getArgNumber(), attr::packable,
                          b.getUnitAttr());
    input.setType(getBufferTypeFor(type, isPackable));
    auto tensor = ToTensorOp::create(b, type, input, /*restrict=*/true,
                                     /*writable=*/false);
    input.replaceAllUsesExcept(tensor, tensor);
  }
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
  return checkSizes(function, sizes, boundaries);
}

/// Upstream's lowering takes only one dynamic size in each group.
static void replaceByReinterpretation(memref::ExpandShapeOp op) {
  Emitter b(op);
  auto source = memref::ExtractStridedMetadataOp::create(b, op.getSrc());
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape(),
                            strides(sizes.size());
  auto [fixedStrides, fixedOffset] = op.getResultType().getStridesAndOffset();
  auto orFixed = [&](int64_t fixed, Value value) {
    return ShapedType::isStatic(fixed) ? b.getIndexAttr(fixed)
                                       : OpFoldResult(value);
  };
  for (auto [group, outer] :
       llvm::zip_equal(op.getReassociationIndices(), source.getStrides())) {
    Index stride = b.index(outer);
    for (int64_t axis : llvm::reverse(group)) {
      strides[axis] = orFixed(fixedStrides[axis], stride.get(b));
      stride = stride * b.index(getValueOrCreateConstantIndexOp(b, b.getLoc(),
                                                                sizes[axis]));
    }
  }
  op.replaceAllUsesWith(memref::ReinterpretCastOp::create(
                            b, op.getResultType(), op.getSrc(),
                            orFixed(fixedOffset, source.getOffset()), sizes,
                            strides)
                            .getResult());
  op.erase();
}

/// Whether asMatrix can take `buffer`.
static bool hasEvenRows(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  auto type = cast<MemRefType>(buffer.getType());
  return type.getRank() == 0 ||
         (type.isLastDimUnitStride() &&
          (type.getRank() <= 2 || type.getLayout().isIdentity() ||
           asFunctionArgument(buffer)));
}

/// Copies the slices whose strides `op` cannot follow.
static void copyUnevenOperands(OrderedOpInterface op) {
  for (OpOperand &operand : op->getOpOperands()) {
    Value buffer = operand.get();
    auto type = dyn_cast<MemRefType>(buffer.getType());
    if (!type || hasEvenRows(buffer))
      continue;
    LayoutNeed need = op.getLayoutNeed(operand);
    if (need == LayoutNeed::AnyStrides ||
        (need == LayoutNeed::ContiguousRows && type.isLastDimUnitStride()))
      continue;
    Emitter b(op);
    Value copy = memref::AllocOp::create(
        b, memref::getMixedSizes(b, b.getLoc(), buffer), type.getElementType());
    operand.set(copy);
    if (op.asDestinationStyle().isDpsInit(&operand)) {
      b.setInsertionPointAfter(op);
      std::swap(buffer, copy);
    }
    memref::CopyOp::create(b, buffer, copy);
  }
}

static LogicalResult bufferize(func::FuncOp function) {
  if (function.getBody().hasOneBlock())
    passScalarsAsTensors(function);
  if (failed(verifyKernelInterface(function)) ||
      failed(verifyLowerable(function)))
    return failure();
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  if (!sizes)
    return failure();
  function->setAttr(attr::kernel, describeKernel(function, *sizes));
  if (failed(moveBoundaryToBuffers(function, *sizes)))
    return failure();
  prepareWritesInPlace(function);
  BufferizationState state;
  if (failed(bufferizeOp(function, BufferizationOptions(), state)))
    return failure();
  // Drops the copies of results that were computed in place, the buffers that
  // loops and branches pass on unchanged, and checks that have become the
  // runtime's.
  RewritePatternSet patterns(function.getContext());
  memref::CopyOp::getCanonicalizationPatterns(patterns, function.getContext());
  scf::ForOp::getCanonicalizationPatterns(patterns, function.getContext());
  scf::IfOp::getCanonicalizationPatterns(patterns, function.getContext());
  patterns.add(+[](RequireOp op, PatternRewriter &rewriter) {
    if (!matchPattern(op.getCondition(), m_One()))
      return failure();
    rewriter.eraseOp(op);
    return success();
  });
  if (failed(applyPatternsGreedily(function, std::move(patterns))))
    return failure();
  for (auto op : getProgramOps<memref::ExpandShapeOp>(function))
    if (op.getResultType().getNumDynamicDims() > 1)
      replaceByReinterpretation(op);
  for (auto op : getProgramOps<OrderedOpInterface>(function))
    copyUnevenOperands(op);
  return success();
}

namespace {

struct Bufferize : impl::BufferizePassBase<Bufferize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      // The target stage adds functions that are no kernels.
      if (function->hasAttr(attr::kernel) || function->hasAttr(attr::scalar) ||
          getOperation()->hasAttr(attr::target))
        continue;
      if (failed(bufferize(function)))
        return signalPassFailure();
    }
  }
};

} // namespace

} // namespace mc2
