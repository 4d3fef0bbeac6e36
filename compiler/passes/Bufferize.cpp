#include "compiler/passes/KernelSignature.h"
#include "compiler/passes/Passes.h"
#include "compiler/support/Matrices.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace mc2 {

#define GEN_PASS_DEF_BUFFERIZEPASS
#include "compiler/passes/Passes.h.inc"

static MemRefType getBufferTypeFor(Type type, bool isPackable) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<int64_t> strides(tensor.getRank(), ShapedType::kDynamic);
  // Packing reads weights with any strides.
  if (!isPackable)
    strides.back() = 1;
  return MemRefType::get(tensor.getShape(), tensor.getElementType(),
                         StridedLayoutAttr::get(type.getContext(), 0, strides));
}

/// Takes every size in a class from one source: a buffer that the runtime
/// checks, if there is one. Collectives then check what they are given, so no
/// op can be handed operands that do not fit.
static void unifySizes(func::FuncOp function, const SizeAnalysis &sizes,
                       ArrayRef<std::pair<Value, Value>> tensorsAndBuffers) {
  Emitter b(&function.front().front());
  SmallVector<Operation *> sizeOps;
  for (Operation &op : function.getOps())
    if (isa<tensor::DimOp, ShareSizeOp, TotalSizeOp>(op))
      sizeOps.push_back(&op);

  Values sources(sizes.getDimensions().size());
  for (auto [source, dimension] :
       llvm::zip_equal(sources, sizes.getDimensions()))
    if (dimension.size)
      source = Index(*dimension.size).get(b);
  for (auto [tensor, buffer] : tensorsAndBuffers)
    for (int64_t axis = 0; axis < cast<MemRefType>(buffer.getType()).getRank();
         ++axis)
      if (Value &source = sources[sizes.dimensionOf(tensor, axis)]; !source)
        source = b.dim(buffer, axis).get(b);

  for (Operation *op : sizeOps) {
    Value &source = sources[sizes.dimensionOf(op->getResult(0))];
    if (!source) {
      source = op->getResult(0);
      continue;
    }
    op->getResult(0).replaceAllUsesWith(source);
    op->erase();
  }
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

static void moveBoundaryToBuffers(func::FuncOp function,
                                  const SizeAnalysis &sizes) {
  SmallVector<BlockArgument> inputs =
      llvm::filter_to_vector(function.getArguments(), [](Value argument) {
        return !isa<CommType>(argument.getType());
      });
  Operation *terminator = function.front().getTerminator();
  Values results = terminator->getOperands();
  Values resultBuffers = addResultBuffers(function);
  SmallVector<std::pair<Value, Value>> tensorsAndBuffers;
  for (Value input : inputs)
    tensorsAndBuffers.emplace_back(input, input);

  Emitter b(terminator);
  terminator->setOperands({});
  for (auto [result, buffer] : llvm::zip_equal(results, resultBuffers)) {
    MaterializeInDestinationOp::create(b, Type(), result, buffer,
                                       /*restrict=*/true, /*writable=*/true);
    tensorsAndBuffers.emplace_back(result, buffer);
  }

  b.setInsertionPointToStart(&function.front());
  for (BlockArgument input : inputs) {
    Type type = input.getType();
    bool isPackable = findColumnAxis(input).has_value();
    if (isPackable)
      function.setArgAttr(input.getArgNumber(), attr::packable,
                          b.getUnitAttr());
    input.setType(getBufferTypeFor(type, isPackable));
    // Not writable, or One-Shot Bufferize would reuse it as a destination.
    auto tensor = ToTensorOp::create(b, type, input, /*restrict=*/true,
                                     /*writable=*/false);
    input.replaceAllUsesExcept(tensor, tensor);
  }
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
  unifySizes(function, sizes, tensorsAndBuffers);
}

static LogicalResult bufferize(func::FuncOp function) {
  if (failed(verifyKernelInterface(function)))
    return failure();
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  if (!sizes)
    return failure();
  function->setAttr(attr::kernel, describeKernel(function, *sizes));
  moveBoundaryToBuffers(function, *sizes);

  IRRewriter rewriter(function.getContext());
  BufferizationState state;
  if (failed(eliminateEmptyTensors(rewriter, function)) ||
      failed(
          runOneShotBufferize(function, OneShotBufferizationOptions(), state)))
    return failure();
  // Drops the copies of results that were computed in place.
  RewritePatternSet patterns(function.getContext());
  memref::CopyOp::getCanonicalizationPatterns(patterns, function.getContext());
  return applyPatternsGreedily(function, std::move(patterns));
}

namespace {

struct Bufferize : impl::BufferizePassBase<Bufferize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      // The target stage adds functions that are no kernels.
      if (function->hasAttr(attr::kernel) ||
          getOperation()->hasAttr(attr::target))
        continue;
      if (failed(bufferize(function)))
        return signalPassFailure();
    }
  }
};

/// Both ops overwrite all of their destination.
template <typename Op>
struct BufferizationModel
    : DstBufferizableOpInterfaceExternalModel<BufferizationModel<Op>, Op> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    return !cast<DestinationStyleOpInterface>(op).isDpsInit(&operand);
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    Values operands = op->getOperands();
    for (Value &operand : operands) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      std::optional<Value> buffer =
          getBuffer(rewriter, operand, options, state);
      if (!buffer)
        return failure();
      operand = *buffer;
    }
    auto onBuffers = cast<Op>(mlir::clone(rewriter, op, TypeRange(), operands));
    replaceOpWithBufferizedValues(rewriter, op, onBuffers.getOut());
    return success();
  }
};

} // namespace

void registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, MC2Dialect *) {
    ReduceOp::attachInterface<BufferizationModel<ReduceOp>>(*context);
    GatherOp::attachInterface<BufferizationModel<GatherOp>>(*context);
  });
}

} // namespace mc2
