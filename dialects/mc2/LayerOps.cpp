#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mc2;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

LogicalResult mc2::verifyAxes(Operation *op, ArrayRef<Axes> all) {
  struct Seen {
    StringRef name;
    int64_t axis, size;
  };
  // A leading dimension's key is its number, and a letter's is negative.
  DenseMap<int64_t, Seen> seen;
  std::optional<int64_t> leading;
  for (auto [name, value, letters] : all) {
    if (!value)
      continue;
    auto type = cast<ShapedType>(value.getType());
    int64_t skipped = 0;
    if (letters.consume_front("*")) {
      skipped = leading.value_or(
          std::max<int64_t>(type.getRank() - std::ssize(letters), 0));
      leading = skipped;
    }
    if (type.getRank() != skipped + std::ssize(letters))
      return op->emitOpError() << name << " is " << type << ", but must have "
                               << skipped + letters.size() << " dimensions";
    for (int64_t axis = 0; axis < type.getRank(); ++axis) {
      int64_t key = axis < skipped ? axis : -letters[axis - skipped];
      if (key == -'?' || type.isDynamicDim(axis))
        continue;
      Seen own{name, axis, type.getDimSize(axis)};
      if (Seen first = seen.try_emplace(key, own).first->second;
          first.size != own.size)
        return op->emitOpError()
               << "dimension " << axis << " of " << name << " is " << own.size
               << ", but dimension " << first.axis << " of " << first.name
               << " is " << first.size;
    }
  }
  return success();
}

SmallVector<Access> mc2::toAccesses(ArrayRef<Axes> all, StringRef loops) {
  SmallVector<Access> accesses;
  for (auto [name, value, letters] : all) {
    if (!value)
      continue;
    Builder b(value.getContext());
    auto indices = llvm::map_to_vector(letters, [&](char letter) {
      return letter == '?' ? b.getAffineConstantExpr(0)
                           : b.getAffineDimExpr(loops.find(letter));
    });
    accesses.push_back(
        {value, AffineMap::get(loops.size(), 0, indices, b.getContext())});
  }
  return accesses;
}

SmallVector<Access> mc2::getAccesses(Operation *op) {
  return TypeSwitch<Operation *, SmallVector<Access>>(op)
      .Case<MapOp, ReduceOp, AttendOp, DrawOp, DecodeOp, GroupedOp>(
          [](auto known) { return known.getAccesses(); })
      .Default([](Operation *) { return SmallVector<Access>(); });
}

LogicalResult RmsNormOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"}, {"gamma", getGamma(), "n"}});
}

LogicalResult LayerNormOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"},
                            {"gamma", getGamma(), "n"},
                            {"beta", getBeta(), "n"}});
}

LogicalResult SumOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"}, {"y", getY(), "*"}});
}

LogicalResult MeanOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"}, {"y", getY(), "*"}});
}

LogicalResult RotaryOp::verify() {
  if (failed(verifyAxes(*this, {{"x", getX(), "*hd"},
                                {"positions", getPositions(), "*"},
                                {"frequencies", getFrequencies(), "f"}})))
    return failure();
  int64_t size = getX().getType().getShape().back();
  int64_t pairs = getFrequencies().getType().getDimSize(0);
  if (ShapedType::isStatic(size) && size % 2 != 0)
    return emitOpError() << "x has heads of " << size
                         << " elements, which do not pair up";
  if (ShapedType::isStatic(pairs) && differ(size, 2 * pairs))
    return emitOpError() << "x has heads of " << size
                         << " elements, but there are " << pairs
                         << " frequencies";
  return success();
}

LogicalResult BatchMatmulOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*mk"},
                            {"w", getW(), getTransposed() ? "*nk" : "*kn"},
                            {"y", getY(), "*mn"}});
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

template <typename Op>
static SmallVector<Axes> getAttentionAxes(Op op, Value y) {
  return {{"q", op.getQ(), "bhid"},
          {"k", op.getK(), "bgjd"},
          {"v", op.getV(), "bgje"},
          {"lengths", op.getLengths(), "b"},
          {"positions", op.getPositions(), "bi"},
          {"mask", op.getMask(), "???j"},
          {"keep", op.getKeep(), "???j"},
          {"y", y, "bhie"}};
}

template <typename Op>
static LogicalResult verifyAttention(Op op, Value y) {
  if (failed(verifyAxes(op, getAttentionAxes(op, y))))
    return failure();
  int64_t heads = cast<ShapedType>(op.getQ().getType()).getDimSize(1);
  int64_t groups = cast<ShapedType>(op.getK().getType()).getDimSize(1);
  if (heads > 0 && groups >= 0 && (groups == 0 || heads % groups != 0))
    return op.emitOpError() << "q has " << heads << " heads, which is no "
                            << "multiple of the " << groups << " of k";
  return success();
}

LogicalResult AttentionOp::verify() { return verifyAttention(*this, getY()); }

LogicalResult AttendOp::verify() {
  return success(succeeded(verifyTensorsOrBuffers(*this)) &&
                 succeeded(verifyAttention(*this, getOut())));
}

SmallVector<Access> AttendOp::getAccesses() {
  return toAccesses(getAttentionAxes(*this, getOut()), "bhiegjd");
}

void AttendOp::getEffects(Effects &effects) { addEffects(*this, effects); }

//===----------------------------------------------------------------------===//
// Sampling
//===----------------------------------------------------------------------===//

template <typename Op>
static SmallVector<Axes> getSampleAxes(Op op, Value y) {
  return {{"logits", op.getLogits(), "rv"},
          {"seeds", op.getSeeds(), "r"},
          {"positions", op.getPositions(), "r"},
          {"temperature", op.getTemperature(), "r"},
          {"top_k", op.getTopK(), "r"},
          {"top_p", op.getTopP(), "r"},
          {"y", y, "r"}};
}

LogicalResult SampleOp::verify() {
  return verifyAxes(*this, getSampleAxes(*this, getY()));
}

LogicalResult DrawOp::verify() {
  return success(succeeded(verifyTensorsOrBuffers(*this)) &&
                 succeeded(verifyAxes(*this, getSampleAxes(*this, getOut()))));
}

SmallVector<Access> DrawOp::getAccesses() {
  return toAccesses(getSampleAxes(*this, getOut()), "rv");
}

void DrawOp::getEffects(Effects &effects) { addEffects(*this, effects); }

template <typename Op>
static SmallVector<Axes> getDequantizeAxes(Op op, Value y) {
  return {{"w", op.getW(), "kn"},
          {"scale", op.getScale(), "gn"},
          {"offset", op.getOffset(), "gn"},
          {"y", y, "kn"}};
}

LogicalResult DequantizeOp::verify() {
  return verifyAxes(*this, getDequantizeAxes(*this, getY()));
}

LogicalResult DecodeOp::verify() {
  return success(
      succeeded(verifyTensorsOrBuffers(*this)) &&
      succeeded(verifyAxes(*this, getDequantizeAxes(*this, getOut()))));
}

SmallVector<Access> DecodeOp::getAccesses() {
  return toAccesses(getDequantizeAxes(*this, getOut()), "kng");
}

void DecodeOp::getEffects(Effects &effects) { addEffects(*this, effects); }
