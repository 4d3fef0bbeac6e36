#include "compiler/builder/Emitter.h"

#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace mc2 {

Value Index::get(Emitter &b) const {
  return value ? value : arith::ConstantIndexOp::create(b, constant);
}

OpFoldResult Index::getFolded(Emitter &b) const {
  return value ? OpFoldResult(value) : b.getIndexAttr(constant);
}

template <typename Op, typename... Args>
Value Index::apply(Index left, Index right, Args... args) {
  assert((left.emitter || right.emitter) && "use C++ for two constants");
  Emitter &b = left.emitter ? *left.emitter : *right.emitter;
  Value lhs = left.get(b);
  Value rhs = right.get(b);
  return b.createOrFold<Op>(args..., lhs, rhs);
}

template <typename Op>
Index Index::compute(Index left, Index right) {
  return {left.emitter ? *left.emitter : *right.emitter,
          apply<Op>(left, right)};
}

Index operator+(Index left, Index right) {
  return Index::compute<arith::AddIOp>(left, right);
}
Index operator-(Index left, Index right) {
  return Index::compute<arith::SubIOp>(left, right);
}
Index operator*(Index left, Index right) {
  return Index::compute<arith::MulIOp>(left, right);
}
Index operator/(Index left, Index right) {
  return Index::compute<arith::DivUIOp>(left, right);
}
Index operator%(Index left, Index right) {
  return Index::compute<arith::RemUIOp>(left, right);
}
Index min(Index left, Index right) {
  return Index::compute<arith::MinSIOp>(left, right);
}
Index max(Index left, Index right) {
  return Index::compute<arith::MaxSIOp>(left, right);
}

Value operator<(Index left, Index right) {
  return Index::apply<arith::CmpIOp>(left, right, arith::CmpIPredicate::slt);
}
Value operator<=(Index left, Index right) {
  return Index::apply<arith::CmpIOp>(left, right, arith::CmpIPredicate::sle);
}
Value operator==(Index left, Index right) {
  return Index::apply<arith::CmpIOp>(left, right, arith::CmpIPredicate::eq);
}

Index ceilDiv(Index size, Index divisor) {
  return (size + divisor - 1) / divisor;
}
Index roundUp(Index size, Index multiple) {
  return ceilDiv(size, multiple) * multiple;
}

SmallVector<Index> delinearize(Index number, ArrayRef<Index> sizes) {
  SmallVector<Index> indices(sizes.size(), number);
  for (size_t axis = sizes.size(); axis-- > 1;) {
    indices[axis - 1] = indices[axis] / sizes[axis];
    indices[axis] = indices[axis] % sizes[axis];
  }
  return indices;
}

Index Emitter::dim(Value memref, int64_t axis) {
  return index(createOrFold<memref::DimOp>(memref, axis));
}

Index Emitter::select(Value condition, Index ifTrue, Index ifFalse) {
  Value first = ifTrue.get(*this);
  return index(
      createOrFold<arith::SelectOp>(condition, first, ifFalse.get(*this)));
}

Value Emitter::both(Value left, Value right) {
  return createOrFold<arith::AndIOp>(left, right);
}

Value Emitter::splat(int64_t lanes, TypedAttr value) {
  return arith::ConstantOp::create(
      *this, DenseElementsAttr::get(VectorType::get(lanes, value.getType()),
                                    Attribute(value)));
}

std::string escapeMessage(StringRef text) {
  std::string escaped;
  for (char c : text)
    // A null character would end the message, so it stays as MLIR spells it.
    escaped += c == '%' ? "%%" : c == '\0' ? "\\00" : std::string(1, c);
  return escaped;
}

void Emitter::require(Value condition, const Twine &message,
                      ArrayRef<Index> values) {
  if (!matchPattern(condition, m_One()))
    RequireOp::create(*this, condition, message.str(),
                      llvm::map_to_vector(values, [&](Index value) {
                        return value.get(*this);
                      }));
}

void Emitter::loop(Index begin, Index end, Index step,
                   function_ref<void(Index)> body) {
  fold(begin, end, step, {}, [&](Index position, const Values &) {
    body(position);
    return Values();
  });
}

Index Emitter::foldIndex(Index count, Index initial,
                         function_ref<Index(Index, Index)> body) {
  auto step = [&](Index position, const Values &carried) {
    return Values{body(position, index(carried.front())).get(*this)};
  };
  return index(fold(0, count, 1, initial.get(*this), step).front());
}

Values Emitter::fold(Index begin, Index end, Index step, ValueRange initial,
                     function_ref<Values(Index, Values)> body) {
  Values bounds{begin.get(*this), end.get(*this), step.get(*this)};
  // The callback's builder is this one, moved into the loop.
  return scf::ForOp::create(
             *this, bounds[0], bounds[1], bounds[2], initial,
             [&](OpBuilder &, Location, Value position, ValueRange carried) {
               scf::YieldOp::create(*this, body(index(position), carried));
             })
      .getResults();
}

void Emitter::when(Value condition, function_ref<void()> then,
                   function_ref<void()> otherwise) {
  auto branch =
      scf::IfOp::create(*this, condition,
                        /*withElseRegion=*/static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  then();
  if (otherwise) {
    setInsertionPointToStart(branch.elseBlock());
    otherwise();
  }
}

Values Emitter::choose(Value condition, function_ref<Values()> then,
                       function_ref<Values()> otherwise) {
  return scf::IfOp::create(
             *this, condition,
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, then());
             },
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, otherwise());
             })
      .getResults();
}

Index Emitter::chooseIndex(Value condition, function_ref<Index()> then,
                           Index otherwise) {
  return index(choose(
                   condition, [&] { return Values{then().get(*this)}; },
                   [&] { return Values{otherwise.get(*this)}; })
                   .front());
}

void Emitter::fill(Region &region, TypeRange argumentTypes,
                   function_ref<void(ValueRange)> body) {
  InsertionGuard guard(*this);
  SmallVector<Location> locations(argumentTypes.size(), getLoc());
  body(createBlock(&region, {}, argumentTypes, locations)->getArguments());
}

} // namespace mc2
