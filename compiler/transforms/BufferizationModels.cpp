#include "compiler/transforms/BufferizationModels.h"

#include "compiler/transforms/Groups.h"

#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace mc2 {

namespace {

/// The ops overwrite all of their destination.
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
    // Bodies are moved, since lookups in them may be waiting for their turn.
    auto onBuffers = cast<DestinationStyleOpInterface>(
        cloneWithoutRegions(rewriter, op, TypeRange(), operands));
    for (auto [from, to] :
         llvm::zip_equal(op->getRegions(), onBuffers->getRegions()))
      to.takeBody(from);
    replaceOpWithBufferizedValues(rewriter, op, onBuffers.getDpsInits());
    return success();
  }
};

/// It has no form on buffers, and so becomes its loop.
struct CountRowsModel
    : BufferizableOpInterface::ExternalModel<CountRowsModel, CountRowsOp> {
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    std::optional<Value> counts =
        getBuffer(rewriter, op->getOperand(0), options, state);
    if (!counts)
      return failure();
    Emitter b(op);
    rewriter.replaceOp(op, countRows(b, *counts).get(b));
    return success();
  }
};

} // namespace

template <typename Op>
static void attachIfOrdered(MLIRContext &context) {
  if constexpr (Op::template hasTrait<OrderedOpInterface::Trait>())
    Op::template attachInterface<BufferizationModel<Op>>(context);
}

template <typename... Ops>
static void attachToOrderedOps(MLIRContext &context) {
  (attachIfOrdered<Ops>(context), ...);
}

void registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, MC2Dialect *) {
    attachToOrderedOps<
#define GET_OP_LIST
#include "dialects/mc2/Ops.cpp.inc"
        >(*context);
    CountRowsOp::attachInterface<CountRowsModel>(*context);
  });
}

} // namespace mc2
