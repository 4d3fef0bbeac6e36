#include "compiler/analysis/TokenLayouts.h"

#include "compiler/analysis/ControlFlow.h"
#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

#include <set>

using namespace mlir;

namespace mc2 {

TokenLayouts::TokenLayouts(func::FuncOp function, const SizeAnalysis &sizes,
                           const Roles &roles)
    : sizes(sizes), roles(roles), same(joinAcrossSlices(function, sizes)) {
  joinDimensions(function);
  for (Operation *op : getProgram(function))
    if (std::optional<Regrouping> regrouping = Regrouping::of(op))
      for (int64_t group = 0; group < std::ssize(regrouping->groups); ++group) {
        Product product{op, dimensionOf(regrouping->whole, group), {}};
        for (int64_t axis : regrouping->factorsOf(group))
          product.parts.push_back(dimensionOf(regrouping->parts, axis));
        if (product.parts.size() > 1)
          products.push_back(product);
      }

  // A marked dimension may itself be the product of others that are marked.
  for (bool takesProducts : {false, true})
    for (unsigned marked : roles.getMarkedTokens()) {
      unsigned dimension = same.findLeader(marked);
      auto explains = [&](const Product &product) {
        return product.whole == dimension &&
               (!takesProducts ||
                llvm::any_of(product.parts, [&](unsigned part) {
                  return layouts.contains(part);
                }));
      };
      if (llvm::none_of(products, explains))
        makeTokens(dimension);
    }
  for (const Product &product : products)
    guess(product);

  for (const Product &product : products)
    if (!agree(layoutOf(product.whole), flatten(product.parts)))
      mixing.insert(product.op);
}

void TokenLayouts::joinDimensions(func::FuncOp function) {
  SmallVector<unsigned> resized;
  auto joinAcrossRanks = [&](unsigned left, unsigned right) {
    if (roles.ofDimension(left).isTokens() ||
        roles.ofDimension(right).isTokens())
      resized.push_back(same.join(left, right));
  };
  for (auto [dimension, facts] : llvm::enumerate(sizes.getDimensions()))
    for (std::optional<int64_t> source : {facts.totalOf, facts.shareOf})
      if (source && roles.ofDimension(*source).isTokens())
        joinAcrossRanks(dimension, *source);
  for (Operation *op : getProgram(function))
    // A class keeps only the first size that it is the total or share of.
    if (isa<ShareSizeOp, TotalSizeOp>(op) &&
        !matchPattern(op->getOperand(0), m_Constant()))
      joinAcrossRanks(sizes.dimensionOf(op->getResult(0)),
                      sizes.dimensionOf(op->getOperand(0)));
  for (unsigned dimension : resized)
    dealt.insert(same.findLeader(dimension));
  for (unsigned dimension : llvm::seq(sizes.getDimensions().size()))
    if (roles.ofDimension(dimension).isTokens())
      holdTokens.insert(same.findLeader(dimension));
}

unsigned TokenLayouts::dimensionOf(Value tensor, int64_t axis) const {
  return same.findLeader(sizes.dimensionOf(tensor, axis));
}

TokenLayouts::Factor TokenLayouts::factorOf(unsigned dimension,
                                            Factor::Kind kind) const {
  int64_t size = dealt.contains(dimension)
                     ? 0
                     : sizes.getDimensions()[dimension].size.value_or(0);
  return {kind, size, kind == Factor::Plain && size != 0 ? 0 : dimension};
}

std::optional<TokenLayouts::Layout>
TokenLayouts::find(unsigned dimension) const {
  if (auto known = layouts.find(dimension); known != layouts.end())
    return known->second;
  if (holdTokens.contains(dimension))
    return std::nullopt;
  return Layout{factorOf(dimension, Factor::Plain)};
}

TokenLayouts::Layout TokenLayouts::layoutOf(unsigned dimension) const {
  return find(dimension).value_or(Layout{factorOf(dimension, Factor::Tokens)});
}

TokenLayouts::Layout
TokenLayouts::flatten(ArrayRef<unsigned> dimensions) const {
  Layout all;
  for (unsigned dimension : dimensions)
    for (Factor factor : layoutOf(dimension)) {
      if (factor.size == 1)
        continue;
      auto isStatic = [](const Factor &each) {
        return each.kind == Factor::Plain && each.size != 0;
      };
      if (!all.empty() && isStatic(all.back()) && isStatic(factor))
        all.back().size *= factor.size;
      else
        all.push_back(factor);
    }
  // A later cut may have divided a piece of an earlier one.
  for (const auto &[pieces, source] : llvm::reverse(cuts))
    for (auto run = std::ranges::search(all, pieces); !run.empty();
         run = std::ranges::search(all, pieces))
      all.insert(all.erase(run.begin(), run.end()), source.begin(),
                 source.end());
  return all;
}

TokenLayouts::Layout TokenLayouts::flatten(Value tensor) const {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  return flatten(llvm::map_to_vector(
      llvm::seq(type ? type.getRank() : 0),
      [&](int64_t axis) { return dimensionOf(tensor, axis); }));
}

/// Both are layouts of one size.
bool TokenLayouts::agree(const Layout &left, const Layout &right) const {
  // The plain factors between two others count only by their product.
  struct Gap {
    int64_t size = 1;
    std::multiset<unsigned> dynamic;
    bool operator==(const Gap &) const = default;
  };
  auto separate = [](const Layout &layout) {
    std::pair<Layout, SmallVector<Gap>> result{{}, {Gap()}};
    auto &[tokens, gaps] = result;
    for (const Factor &factor : layout) {
      if (factor.kind != Factor::Plain && factor.size != 1) {
        tokens.push_back(factor);
        gaps.emplace_back();
      } else if (factor.size != 0) {
        gaps.back().size *= factor.size;
      } else {
        gaps.back().dynamic.insert(factor.dimension);
      }
    }
    return result;
  };
  auto [tokens, gaps] = separate(left);
  auto [otherTokens, otherGaps] = separate(right);
  if (tokens != otherTokens)
    return false;
  // As the products are equal, so is one gap if all others are. That does not
  // follow if a factor stands both for a rank's tokens and for all.
  bool hasOneSize = llvm::none_of(tokens, [&](const Factor &factor) {
    return dealt.contains(factor.dimension);
  });
  return llvm::count_if(llvm::zip_equal(gaps, otherGaps), [](auto pair) {
           return std::get<0>(pair) != std::get<1>(pair);
         }) <= (hasOneSize ? 1 : 0);
}

//===----------------------------------------------------------------------===//
// Finding layouts
//===----------------------------------------------------------------------===//

void TokenLayouts::makeTokens(unsigned dimension) {
  if (find(dimension))
    return;
  layouts[dimension] = {factorOf(dimension, Factor::Tokens)};
  propagate();
}

void TokenLayouts::propagate() {
  for (bool hasChanged = true; std::exchange(hasChanged, false);)
    for (const Product &product : products) {
      bool knowsParts = llvm::all_of(
          product.parts, [&](unsigned part) { return find(part).has_value(); });
      if (knowsParts == find(product.whole).has_value())
        continue;
      if (knowsParts)
        layouts.try_emplace(product.whole, flatten(product.parts));
      hasChanged |= knowsParts || divide(product, layoutOf(product.whole));
    }
}

/// Takes factors of exactly the size of `part` from one end of `rest`. They
/// become its layout, if it has none.
bool TokenLayouts::cutPart(Layout &rest, unsigned part, bool fromBack) {
  int64_t size = 1;
  Layout dynamic;
  for (const Factor &factor : layoutOf(part))
    factor.size != 0 ? void(size *= factor.size) : dynamic.push_back(factor);
  Layout left = rest, taken;
  while (size > 1 || !dynamic.empty()) {
    if (left.empty())
      return false;
    Factor *next = fromBack ? &left.back() : &left.front();
    Factor used = *next;
    if (used.size == 0 && llvm::is_contained(dynamic, used))
      dynamic.erase(llvm::find(dynamic, used));
    else if (used.size != 0 && size % used.size == 0)
      size /= used.size;
    else if (used.kind == Factor::Plain && used.size != 0 && size > 1 &&
             used.size % size == 0)
      used.size = std::exchange(size, 1);
    else
      return false;
    taken.insert(fromBack ? taken.begin() : taken.end(), used);
    if (used == *next)
      left.erase(next);
    else
      next->size /= used.size;
  }
  rest = left;
  if (!find(part))
    layouts[part] = taken;
  return true;
}

/// Shares out the whole's factors from both ends. One part in the middle may
/// take what is left. Returns whether any part got a layout.
bool TokenLayouts::divide(const Product &product, Layout rest) {
  size_t before = layouts.size();
  ArrayRef<unsigned> parts = product.parts;
  while (parts.size() > 1 && cutPart(rest, parts.front(), /*fromBack=*/false))
    parts = parts.drop_front();
  while (parts.size() > 1 && cutPart(rest, parts.back(), /*fromBack=*/true))
    parts = parts.drop_back();
  if (parts.size() == 1 && !find(parts.front()))
    layouts[parts.front()] = rest;
  return layouts.size() != before;
}

/// Settles a product that nothing else determines.
void TokenLayouts::guess(const Product &product) {
  auto isKnown = [&](unsigned part) { return find(part).has_value(); };
  if (isa<tensor::ExpandShapeOp>(product.op) &&
      llvm::none_of(product.parts,
                    [&](unsigned part) { return layouts.contains(part); }))
    makeTokens(product.whole);
  // A piece belongs to one cut, or it would have two meanings.
  Layout whole = layoutOf(product.whole);
  if (isKnown(product.whole) && llvm::none_of(product.parts, isKnown) &&
      llvm::SmallDenseSet<unsigned>(product.parts.begin(), product.parts.end())
              .size() == product.parts.size() &&
      llvm::none_of(whole, [](const Factor &factor) {
        return factor.kind == Factor::Plain;
      })) {
    Layout pieces;
    for (unsigned part : product.parts) {
      pieces.push_back(factorOf(part, Factor::Piece));
      layouts[part] = {pieces.back()};
    }
    cuts.emplace_back(pieces, whole);
    propagate();
  }
  for (unsigned part : product.parts)
    makeTokens(part);
}

//===----------------------------------------------------------------------===//
// Answers
//===----------------------------------------------------------------------===//

bool TokenLayouts::mixesTokens(Operation *op) const {
  if (!isa<OrderedOpInterface>(op) ||
      llvm::none_of(op->getOperandTypes(), llvm::IsaPred<CommType>))
    return mixing.contains(op);
  // Each rank's rows are a run, so only the first factor can be shared out.
  Value result = op->getResult(0);
  return llvm::any_of(llvm::seq(cast<ShapedType>(result.getType()).getRank()),
                      [&](int64_t axis) {
                        unsigned dimension = dimensionOf(result, axis);
                        Layout layout = layoutOf(dimension);
                        return dealt.contains(dimension) && !layout.empty() &&
                               layout.front().kind == Factor::Plain;
                      });
}

bool TokenLayouts::pairsRequests(Value tensor) const {
  llvm::SmallDenseSet<unsigned> seen;
  return llvm::any_of(flatten(tensor), [&](const Factor &factor) {
    return factor.kind != Factor::Plain &&
           roles.ofDimension(factor.dimension).batch &&
           !seen.insert(factor.dimension).second;
  });
}

bool TokenLayouts::isOneFactor(Value tensor, int64_t axis) const {
  Layout layout = flatten(dimensionOf(tensor, axis));
  return layout.size() == 1 && layout.front().kind == Factor::Tokens;
}

bool TokenLayouts::hasLoosePieces(Value tensor) const {
  return llvm::any_of(flatten(tensor), [](const Factor &factor) {
    return factor.kind == Factor::Piece;
  });
}

} // namespace mc2
