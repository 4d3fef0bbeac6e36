#include "compiler/analysis/ShardLayouts.h"

#include "compiler/analysis/ControlFlow.h"
#include "dialects/mc2/AttributeNames.h"

using namespace mlir;

namespace mc2 {

ShardLayouts::Count ShardLayouts::Count::times(Count other) const {
  other.constant *= constant;
  other.dynamic.insert(dynamic.begin(), dynamic.end());
  return other;
}

std::optional<ShardLayouts::Count>
ShardLayouts::Count::dividedBy(const Count &other) const {
  if (other.constant == 0 || constant % other.constant != 0 ||
      !std::ranges::includes(dynamic, other.dynamic))
    return std::nullopt;
  Count quotient{constant / other.constant, {}};
  std::ranges::set_difference(
      dynamic, other.dynamic,
      std::inserter(quotient.dynamic, quotient.dynamic.end()));
  return quotient;
}

ShardLayouts::ShardLayouts(func::FuncOp function, const SizeAnalysis &sizes,
                           const Roles &roles)
    : sizes(sizes), roles(roles), same(joinAcrossSlices(function, sizes)) {
  for (BlockArgument argument : function.getArguments())
    if (auto axis = function.getArgAttrOfType<IntegerAttr>(
            argument.getArgNumber(), attr::shard))
      runs.try_emplace(dimensionOf(argument, axis.getInt()));
  for (auto [dimension, facts] : llvm::enumerate(sizes.getDimensions()))
    if (facts.shareOf)
      runs.try_emplace(same.findLeader(dimension));
  for (Operation *op : getProgram(function))
    if (std::optional<Regrouping> regrouping = Regrouping::of(op))
      for (int64_t group = 0; group < std::ssize(regrouping->groups); ++group)
        relate(op, *regrouping, group);

  propagate();
  for (const Relation &each : relations)
    if (runs.try_emplace(each.part).second)
      propagate();
  for (const Relation &each : relations)
    if (runs.at(each.whole) != each.before.times(runs.at(each.part)))
      mixing.insert(each.op);
}

unsigned ShardLayouts::dimensionOf(Value tensor, int64_t axis) const {
  return same.findLeader(sizes.dimensionOf(tensor, axis));
}

void ShardLayouts::relate(Operation *op, const Regrouping &regrouping,
                          int64_t group) {
  auto parts = regrouping.factorsOf(group);
  if (parts.size() < 2 || !roles.of(regrouping.whole, group).split)
    return;
  auto isSharded = [&](int64_t axis) {
    return roles.of(regrouping.parts, axis).split;
  };
  if (llvm::count_if(parts, isSharded) != 1) {
    mixing.insert(op);
    return;
  }
  auto *sharded = llvm::find_if(parts, isSharded);
  Count before;
  for (int64_t axis : llvm::make_range(parts.begin(), sharded)) {
    unsigned dimension = dimensionOf(regrouping.parts, axis);
    if (std::optional<int64_t> size = sizes.getDimensions()[dimension].size)
      before.constant *= *size;
    else
      before.dynamic.insert(dimension);
  }
  relations.push_back({op, dimensionOf(regrouping.whole, group),
                       dimensionOf(regrouping.parts, *sharded), before});
}

void ShardLayouts::propagate() {
  for (size_t known = 0; std::exchange(known, runs.size()) != runs.size();)
    for (const Relation &each : relations) {
      if (runs.contains(each.part))
        runs.try_emplace(each.whole, each.before.times(runs.at(each.part)));
      else if (runs.contains(each.whole))
        if (std::optional<Count> own =
                runs.at(each.whole).dividedBy(each.before))
          runs.try_emplace(each.part, *own);
    }
}

bool ShardLayouts::isOneRun(Value tensor, int64_t axis) const {
  return runs.lookup(dimensionOf(tensor, axis)) == Count();
}

} // namespace mc2
