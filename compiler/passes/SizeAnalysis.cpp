#include "compiler/passes/SizeAnalysis.h"

#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

unsigned SizeAnalysis::idOf(Value value, int64_t axis) {
  unsigned id = ids.try_emplace({value, axis}, ids.size()).first->second;
  classes.grow(ids.size());
  return id;
}

void SizeAnalysis::declare(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  for (int64_t axis = 0; type && axis < type.getRank(); ++axis) {
    unsigned id = idOf(value, axis);
    if (!type.isDynamicDim(axis))
      facts.push_back(
          {&Dimension::size, id, type.getDimSize(axis), value.getLoc()});
  }
}

template <>
void SizeAnalysis::relate(ReduceOp op) {
  SmallVector<std::optional<unsigned>> loops(op.getOutMap().getNumDims());
  for (auto [index, operand] : llvm::enumerate(op.getMappedOperands())) {
    if (auto loop = op.getResizedLoop(); loop && index == op.getInputs().size())
      if (std::optional<unsigned> whole =
              std::exchange(loops[*loop], std::nullopt))
        facts.push_back(
            {&Dimension::shareOf, idOf(op.getOut(), 0), *whole, op.getLoc()});
    AffineMap map = op.getMap(index);
    for (unsigned axis = 0; axis < map.getNumResults(); ++axis) {
      std::optional<unsigned> &first = loops[map.getDimPosition(axis)];
      unsigned id = idOf(operand, axis);
      first = first.value_or(id);
      classes.join(*first, id);
    }
  }
  if (auto loop = op.getReducedLoop(); loop && op.getComm())
    if (std::optional<unsigned> id = loops[*loop])
      facts.push_back(
          {&Dimension::leaf, *id, op.getOrder().getLeaf(), op.getLoc()});
  for (unsigned axis = 0; axis < op.getOutMap().getNumResults(); ++axis)
    classes.join(idOf(op.getResult(), axis), idOf(op.getOut(), axis));
}

template <>
void SizeAnalysis::relate(GatherOp op) {
  facts.push_back({&Dimension::totalOf, idOf(op.getOut(), 0),
                   idOf(op.getInput(), 0), op.getLoc()});
  for (int64_t axis = 0; axis < op.getResult().getType().getRank(); ++axis) {
    classes.join(idOf(op.getResult(), axis), idOf(op.getOut(), axis));
    if (axis > 0)
      classes.join(idOf(op.getInput(), axis), idOf(op.getOut(), axis));
  }
}

template <>
void SizeAnalysis::relate(tensor::EmptyOp op) {
  for (int64_t axis = 0; axis < op.getType().getRank(); ++axis)
    if (op.getType().isDynamicDim(axis))
      classes.join(idOf(op, axis), idOf(op.getDynamicSize(axis)));
}

template <>
void SizeAnalysis::relate(tensor::CastOp op) {
  for (int64_t axis = 0; axis < op.getType().getRank(); ++axis)
    classes.join(idOf(op, axis), idOf(op.getSource(), axis));
}

LogicalResult SizeAnalysis::visit(Operation *operation) {
  auto refuse = [&] {
    return operation->emitOpError(
        "cannot be lowered: a kernel consists of mc2 ops");
  };
  for (Value result : operation->getResults()) {
    if (!isa<RankedTensorType, IndexType>(result.getType()))
      return refuse();
    declare(result);
  }
  auto addFact = [&](auto field, int64_t value) {
    facts.push_back(
        {field, idOf(operation->getResult(0)), value, operation->getLoc()});
    return success();
  };
  return TypeSwitch<Operation *, LogicalResult>(operation)
      .Case<ReduceOp, GatherOp, tensor::EmptyOp, tensor::CastOp>(
          [&](auto op) -> LogicalResult {
            if (op->getNumResults() == 0)
              return refuse();
            relate(op);
            return success();
          })
      .Case([&](tensor::DimOp op) -> LogicalResult {
        std::optional<int64_t> axis = op.getConstantIndex();
        if (!axis || *axis < 0 || *axis >= op.getSource().getType().getRank())
          return op.emitOpError(
              "needs a constant dimension that its tensor has");
        classes.join(idOf(op), idOf(op.getSource(), *axis));
        return success();
      })
      .Case([&](ShareSizeOp op) {
        return addFact(&Dimension::shareOf, idOf(op.getSize()));
      })
      .Case([&](TotalSizeOp op) {
        return addFact(&Dimension::totalOf, idOf(op.getSize()));
      })
      .Case([&](arith::ConstantIndexOp op) {
        // Most constants only name an axis.
        if (llvm::all_of(op->getUsers(), llvm::IsaPred<tensor::DimOp>))
          return success();
        return addFact(&Dimension::size, op.value());
      })
      .Case([](func::ReturnOp) { return success(); })
      .Default([&](Operation *) -> LogicalResult { return refuse(); });
}

LogicalResult SizeAnalysis::collectFacts() {
  classes.compress();
  dimensions.resize(classes.getNumClasses());
  for (const Fact &fact : facts) {
    std::optional<int64_t> &field = dimensions[classes[fact.id]].*fact.field;
    if (fact.field == &Dimension::size && field && field != fact.value)
      return emitError(fact.location)
             << "a size here is " << fact.value
             << ", but the ops before require it to be " << *field;
    bool namesSize =
        fact.field == &Dimension::totalOf || fact.field == &Dimension::shareOf;
    if (!field)
      field = namesSize ? classes[fact.value] : fact.value;
  }
  return success();
}

std::optional<SizeAnalysis> SizeAnalysis::run(func::FuncOp function) {
  SizeAnalysis analysis;
  for (Value argument : function.getArguments())
    analysis.declare(argument);
  for (Operation &op : function.getOps())
    if (failed(analysis.visit(&op)))
      return std::nullopt;
  if (failed(analysis.collectFacts()))
    return std::nullopt;
  return analysis;
}

} // namespace mc2
