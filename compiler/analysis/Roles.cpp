#include "compiler/analysis/Roles.h"

#include "compiler/analysis/ControlFlow.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace mc2 {

static SmallVector<int64_t> readAxes(BlockArgument argument, StringRef name) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  Attribute given = function.getArgAttr(argument.getArgNumber(), name);
  if (auto axis = dyn_cast_or_null<IntegerAttr>(given))
    return {axis.getValue().getSExtValue()};
  if (!given)
    return {};
  return llvm::map_to_vector(cast<ArrayAttr>(given), [](Attribute axis) {
    return cast<IntegerAttr>(axis).getValue().getSExtValue();
  });
}

/// Once a sequence is cut up or merged, its padding no longer lies at the ends,
/// and nothing may be summed along it.
static Role asBatch(Role role) {
  role.batch = role.isTokens();
  role.sequence = false;
  return role;
}

Roles::Roles(func::FuncOp function, const SizeAnalysis &sizes)
    : sizes(sizes), roles(sizes.getDimensions().size()) {
  readArguments(function);
  propagate(function, /*knowsShards=*/false);
  if (declaresSharding(function))
    propagate(function, /*knowsShards=*/true);
}

void Roles::propagate(func::FuncOp function, bool knowsShards) {
  do {
    hasChanged = false;
    plainTails.clear();
    for (auto [dimension, facts] : llvm::enumerate(sizes.getDimensions()))
      if (std::optional<int64_t> source =
              facts.totalOf ? facts.totalOf : facts.shareOf) {
        Role role = roles[*source];
        // The total of what is not sharded grows with the number of ranks.
        role.split = !facts.totalOf || (knowsShards && !role.split);
        role.interleaved = false;
        add(dimension, role);
      }
    for (Operation *op : getProgram(function))
      visit(op);
  } while (hasChanged);
}

void Roles::readArguments(func::FuncOp function) {
  bool marksBatch = false;
  for (BlockArgument argument : function.getArguments()) {
    marksBatch |=
        function.getArgAttr(argument.getArgNumber(), attr::batch) != nullptr;
    for (auto [name, role] : {std::pair{attr::batch, Role{.batch = true}},
                              {attr::sequence, Role{.sequence = true}},
                              {attr::shard, Role{.split = true}}})
      for (int64_t axis : readAxes(argument, name)) {
        role.origin = argument;
        add(sizes.dimensionOf(argument, axis), role);
        if (role.isTokens())
          markedTokens.push_back(sizes.dimensionOf(argument, axis));
      }
  }
  if (!marksBatch)
    addDefaultBatch(function);
}

/// Weights may have a dynamic first dimension too. What tells them apart is
/// that it is sharded, or comes later in another tensor.
void Roles::addDefaultBatch(func::FuncOp function) {
  DenseSet<unsigned> inner;
  for (ValueRange tensors : {ValueRange(function.getArguments()),
                             ValueRange(function.front().back().getOperands())})
    for (Value tensor : tensors)
      if (auto type = dyn_cast<RankedTensorType>(tensor.getType()))
        for (int64_t axis = 1; axis < type.getRank(); ++axis)
          inner.insert(sizes.dimensionOf(tensor, axis));

  bool isFirst = true;
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type || type.getRank() == 0 || !type.isDynamicDim(0))
      continue;
    unsigned dimension = sizes.dimensionOf(argument);
    bool isOfWeights = inner.contains(dimension) || roles[dimension].split;
    if ((std::exchange(isFirst, false) || !isOfWeights) &&
        !roles[dimension].sequence) {
      add(dimension, {.batch = true, .origin = argument, .isDefault = true});
      markedTokens.push_back(dimension);
    }
  }
}

void Roles::add(unsigned dimension, const Role &role) {
  Role &own = roles[dimension];
  if (!own.origin || (role.isTokens() && !own.isTokens())) {
    own.origin = role.origin;
    own.isDefault = role.isDefault;
  }
  for (bool Role::*flag :
       {&Role::batch, &Role::sequence, &Role::split, &Role::interleaved})
    if (role.*flag && !std::exchange(own.*flag, true))
      hasChanged = true;
}

bool Roles::keepsFirst(ArrayRef<unsigned> from, ArrayRef<unsigned> to) const {
  auto productOfRest = [&](ArrayRef<unsigned> dimensions) {
    int64_t product = 1;
    for (unsigned dimension : dimensions.drop_front())
      product *= sizes.getDimensions()[dimension].size.value_or(0);
    return product;
  };
  return !from.empty() &&
         (from.front() == to.front() ||
          (productOfRest(from) != 0 &&
           productOfRest(from) == productOfRest(to))) &&
         llvm::none_of(from.drop_front(), [&](unsigned part) {
           return roles[part].isTokens() || roles[part].split;
         });
}

/// PyTorch's attention cuts batch x 32 into (batch x 4) x 8, for example.
size_t Roles::followPlainTail(Operation *op, unsigned whole,
                              ArrayRef<unsigned> parts) {
  auto sizeOf = [&](unsigned part) {
    return sizes.getDimensions()[part].size.value_or(0);
  };
  if (isa<tensor::CollapseShapeOp>(op)) {
    int64_t tail = 1;
    for (unsigned part : llvm::reverse(parts)) {
      if (roles[part].isTokens()) {
        plainTails.try_emplace(whole, tail * plainTails.lookup_or(part, 1));
        break;
      }
      tail *= std::max<int64_t>(sizeOf(part), 1);
    }
    return parts.size();
  }
  int64_t tail = plainTails.lookup_or(whole, 1);
  while (parts.size() > 1 && sizeOf(parts.back()) != 0 &&
         tail % sizeOf(parts.back()) == 0)
    tail /= sizeOf(parts.consume_back());
  plainTails.try_emplace(parts.back(), tail);
  return parts.size();
}

void Roles::regroup(Operation *op, const Regrouping &regrouping, size_t group) {
  auto parts =
      llvm::map_to_vector(regrouping.factorsOf(group), [&](int64_t axis) {
        return sizes.dimensionOf(regrouping.parts, axis);
      });
  // A single part is the same dimension as the whole.
  if (parts.size() < 2)
    return;
  unsigned whole =
      sizes.dimensionOf(regrouping.whole, static_cast<int64_t>(group));
  for (unsigned part : parts) {
    Role role = asBatch(roles[part]);
    role.interleaved |= role.split && part != parts.front();
    add(whole, role);
  }

  size_t holdTokens = followPlainTail(op, whole, parts);
  if (isa<tensor::CollapseShapeOp>(op))
    factors.try_emplace(whole, parts);
  SmallVector<unsigned> known = factors.lookup(whole);
  auto isSame = [&](unsigned left, unsigned right) {
    std::optional<int64_t> size = sizes.getDimensions()[left].size;
    return left == right || (size && size == sizes.getDimensions()[right].size);
  };
  // As the products are equal, so is one pair if all others are.
  bool undoes = known.size() == parts.size() &&
                llvm::count_if(llvm::zip(known, parts), [&](auto pair) {
                  return !std::apply(isSame, pair);
                }) <= 1;
  bool explainsWhole =
      !roles[whole].isTokens() || llvm::any_of(known, [&](unsigned part) {
        return roles[part].isTokens();
      });
  if (explainsWhole && keepsFirst(known, parts))
    return add(parts.front(), roles[known.front()]);
  for (auto [index, part] : llvm::enumerate(parts)) {
    Role role =
        undoes && explainsWhole ? roles[known[index]] : asBatch(roles[whole]);
    if (!undoes) {
      role.split &= index == 0 || role.interleaved;
      role.batch &= index < holdTokens;
    }
    add(part, role);
  }
}

void Roles::visit(Operation *op) {
  if (std::optional<Regrouping> regrouping = Regrouping::of(op))
    for (size_t group = 0; group < regrouping->groups.size(); ++group)
      regroup(op, *regrouping, group);
  // Rows that are sorted by expert are tokens, in no order that lasts.
  if (auto ordered = dyn_cast<OrderedOpInterface>(op);
      ordered ? ordered.hasRowsByExpert() : isa<CountRowsOp>(op))
    add(sizes.dimensionOf(op->getResult(0)), {.batch = true});
  if (std::optional<Slice> slice = Slice::of(op))
    for (auto [wholeAxis, axis] : llvm::enumerate(slice->axes)) {
      unsigned whole =
          sizes.dimensionOf(slice->whole, static_cast<int64_t>(wholeAxis));
      if (sizes.stepsThrough(*slice, static_cast<int64_t>(wholeAxis))) {
        unsigned step =
            sizes.dimensionOf(cast<Value>(slice->offsets[wholeAxis]));
        add(step, roles[whole]);
        add(whole, roles[step]);
        continue;
      }
      if (!axis)
        continue;
      unsigned part = sizes.dimensionOf(slice->part, *axis);
      isa<tensor::InsertSliceOp>(op) ? add(whole, roles[part])
                                     : add(part, roles[whole]);
    }
  for (auto [from, to] : getHandovers(op))
    if (to.getType().isIntOrIndex())
      add(sizes.dimensionOf(to), of(from));
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && !op->hasAttr(attr::meant))
    for (Value bound :
         op->getOperands().take_front(loop.getNumControlOperands()))
      add(sizes.dimensionOf(loop.getInductionVar()), of(bound));
  if ((isa_and_nonnull<arith::ArithDialect>(op->getDialect()) ||
       isExactKind(op)) &&
      op->getResult(0).getType().isIntOrIndex() && !op->hasAttr(attr::meant)) {
    bool scales = isa<arith::MulIOp>(op) || isDivision(op);
    for (Value operand : op->getOperands())
      add(sizes.dimensionOf(op->getResult(0)),
          scales ? asBatch(of(operand)) : of(operand));
  }
}

Role Roles::of(Value value, int64_t axis) const {
  if (!isa<RankedTensorType>(value.getType()) &&
      (!value.getType().isIntOrIndex() || matchPattern(value, m_Constant())))
    return {};
  return roles[sizes.dimensionOf(value, axis)];
}

Role Roles::ofLoop(Operation *op, unsigned loop) const {
  std::optional<unsigned> dimension = sizes.dimensionOfLoop(op, loop);
  return dimension ? roles[*dimension] : Role();
}

llvm::IntEqClasses joinAcrossSlices(func::FuncOp function,
                                    const SizeAnalysis &sizes) {
  llvm::IntEqClasses same(sizes.getDimensions().size());
  for (Operation *op : getProgram(function))
    if (std::optional<Slice> slice = Slice::of(op))
      for (int64_t axis = 0; axis < std::ssize(slice->axes); ++axis)
        if (std::optional<int64_t> own = slice->axes[axis];
            own && sizes.takesAll(*slice, axis))
          same.join(sizes.dimensionOf(slice->whole, axis),
                    sizes.dimensionOf(slice->part, *own));
  return same;
}

static bool isSharded(BlockArgument argument) {
  return !readAxes(argument, attr::shard).empty();
}

bool declaresSharding(func::FuncOp function) {
  return llvm::any_of(function.getArguments(), isSharded);
}

bool areSameOnAllRanks(func::FuncOp function, SetVector<Value> values) {
  for (size_t next = 0; next < values.size(); ++next) {
    Value value = values[next];
    if (BlockArgument argument = asFunctionArgument(value)) {
      unsigned index = argument.getArgNumber();
      if (isSharded(argument) || function.getArgAttr(index, attr::perRank) ||
          !declaresSharding(function))
        return false;
      continue;
    }
    Operation *op = value.getDefiningOp();
    auto ordered = dyn_cast_or_null<OrderedOpInterface>(op);
    ResultOnRanks result =
        ordered ? ordered.getResultOnRanks() : ResultOnRanks::FollowsOperands;
    if (result == ResultOnRanks::Differs || isa_and_nonnull<ShareSizeOp>(op))
      return false;
    if (result == ResultOnRanks::Same ||
        isa_and_nonnull<tensor::EmptyOp, TotalSizeOp>(op))
      continue;
    addSources(value, values);
  }
  return true;
}

} // namespace mc2
