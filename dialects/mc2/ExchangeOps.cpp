#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mc2;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

static LogicalResult verifyKind(Operation *op, ExchangeKind kind,
                                ExchangeKind first, ExchangeKind second) {
  if (kind == first || kind == second)
    return success();
  return op->emitOpError() << "takes " << stringifyExchangeKind(first) << " or "
                           << stringifyExchangeKind(second) << ", not "
                           << stringifyExchangeKind(kind); // E1, E2
}

LogicalResult AllToAllOp::verify() {
  return success(
      succeeded(verifyKind(*this, getKind(), ExchangeKind::SplitColumns,
                           ExchangeKind::SplitRows)) &&
      succeeded(
          verifyElementType(*this, getX().getType(), "y", getY().getType())));
}

LogicalResult AllToAllVOp::verify() {
  return success(
      succeeded(verifyKind(*this, getKind(), ExchangeKind::ToExperts,
                           ExchangeKind::FromExperts)) &&
      succeeded(
          verifyElementType(*this, getX().getType(), "y", getY().getType())) &&
      succeeded(verifyAxes(*this, {{"x", getX(), "?h"}, {"y", getY(), "?h"}})));
}

LogicalResult CountTokensOp::verify() {
  return verifyAxes(*this,
                    {{"ids", getIds(), "tk"}, {"active", getActive(), "t"}});
}

LogicalResult DispatchOp::verify() {
  if (failed(verifyElementType(*this, getX().getType(), "y", getY().getType())))
    return failure();
  return verifyAxes(*this, {{"x", getX(), "th"},
                            {"ids", getIds(), "tk"},
                            {"active", getActive(), "t"},
                            {"y", getY(), "?h"}});
}

LogicalResult CombineOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "?h"},
                            {"ids", getIds(), "tk"},
                            {"active", getActive(), "t"},
                            {"weights", getWeights(), "tk"},
                            {"shared", getShared(), "th"},
                            {"y", getY(), "th"}});
}

void ExchangeOp::getEffects(Effects &effects) { addEffects(*this, effects); }

LogicalResult ExchangeOp::verify() {
  bool counts = getKind() == ExchangeKind::CountTokens;
  bool hasIds = counts || (involvesExperts() && !getByExpert());
  struct Operand {
    StringRef name;
    Value value;
    bool isNeeded;
  };
  for (auto [name, value, isNeeded] :
       {Operand{"an input", getInput(), !counts},
        {"by_source", getBySource(), involvesExperts()},
        {"by_expert", getByExpert(), involvesExperts() && !hasIds},
        {"ids", getIds(), hasIds},
        {"active", getActive(), hasIds}})
    if (static_cast<bool>(value) != isNeeded)
      return emitOpError() << stringifyExchangeKind(getKind())
                           << (isNeeded ? " needs " : " does not take ")
                           << name; // E3

  auto out = cast<ShapedType>(getOut().getType());
  Type element = counts ? IntegerType::get(getContext(), 64)
                        : getElementTypeOrSelf(getInput());
  if (out.getElementType() != element)
    return emitOpError() << "out is " << out << ", but must hold " << element;
  bool hasChoices = hasIds && getKind() == ExchangeKind::FromExperts;
  return success(succeeded(verifyTensorsOrBuffers(*this)) &&
                 succeeded(verifyAxes(
                     *this, {{"the input", getInput(), "??"},
                             {"by_source", getBySource(), "??"},
                             {"by_expert", getByExpert(), "?"},
                             {"ids", getIds(), "tk"},
                             {"active", getActive(), "t"},
                             {"out", getOut(), hasChoices ? "tk?" : "??"}})));
}

OperandKind ExchangeOp::getOperandKind(OpOperand &operand) {
  auto is = [&](const MutableOperandRange &range) {
    return range.size() == 1 && &range[0] == &operand;
  };
  if (is(getBySourceMutable()) || is(getByExpertMutable()))
    return OperandKind::Counts;
  return is(getIdsMutable()) || is(getActiveMutable()) ? OperandKind::Choices
                                                       : OperandKind::Data;
}

bool ExchangeOp::hasRowsByExpert() { return involvesExperts(); }

ResultOnRanks ExchangeOp::getResultOnRanks() { return ResultOnRanks::Differs; }

std::optional<Axis> ExchangeOp::getJoinedAxis() {
  if (!getInput() || involvesExperts())
    return std::nullopt;
  return Axis{getInput(), getKind() == ExchangeKind::SplitRows ? 1 : 0};
}

SmallVector<SizeRelation> ExchangeOp::getSizeRelations() {
  Value input = getInput(), ids = getIds(), out = getOut();
  SmallVector<SizeRelation> relations;
  if (ids)
    relations.push_back({{ids, 0}, {getActive(), 0}});
  if (!involvesExperts())
    return relations;
  relations.push_back(
      {{input, 1}, {out, cast<ShapedType>(out.getType()).getRank() - 1}});
  if (ids && getKind() == ExchangeKind::ToExperts)
    relations.push_back({{ids, 0}, {input, 0}});
  else if (ids)
    relations.append({{{ids, 0}, {out, 0}}, {{ids, 1}, {out, 1}}});
  return relations;
}

template <typename Op>
static SmallVector<Axes> getGroupedAxes(Op op, Value y) {
  bool isTable = cast<ShapedType>(op.getCounts().getType()).getRank() > 1;
  return {{"x", op.getX(), "mk"},
          {"w", op.getW(), "gkn"},
          {"counts", op.getCounts(), isTable ? "?g" : "g"},
          {"y", y, "mn"}};
}

LogicalResult GroupedMatmulOp::verify() {
  return verifyAxes(*this, getGroupedAxes(*this, getY()));
}

LogicalResult GroupedMatmulIntoOp::verify() {
  return success(succeeded(verifyTensorsOrBuffers(*this)) &&
                 succeeded(verifyAxes(*this, getGroupedAxes(*this, getOut()))));
}

SmallVector<Access> GroupedMatmulIntoOp::getAccesses() {
  return toAccesses(getGroupedAxes(*this, getOut()), "mnkg");
}

LoopKind GroupedMatmulIntoOp::getLoopKind(unsigned loop) {
  return getAccesses().front().axisOf(loop) ? LoopKind::Reduction
                                            : LoopKind::Lookup;
}

LayoutNeed GroupedMatmulIntoOp::getLayoutNeed(OpOperand &operand) {
  return &operand == &getWMutable() ? LayoutNeed::AnyStrides
                                    : LayoutNeed::Matrix;
}

std::optional<int64_t>
GroupedMatmulIntoOp::getPackedColumnAxis(OpOperand &operand) {
  return &operand == &getWMutable() ? std::optional<int64_t>(2) : std::nullopt;
}

OperandKind GroupedMatmulIntoOp::getOperandKind(OpOperand &operand) {
  return &operand == &getCountsMutable() ? OperandKind::Counts
                                         : OperandKind::Data;
}

bool GroupedMatmulIntoOp::hasRowsByExpert() { return true; }
