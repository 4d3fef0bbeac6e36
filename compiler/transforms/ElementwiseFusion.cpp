#include "compiler/transforms/ElementwiseFusion.h"

#include "compiler/analysis/ControlFlow.h"
#include "compiler/analysis/Roles.h"
#include "compiler/builder/Matrices.h"
#include "compiler/builder/TensorBuilder.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace mc2 {

namespace {

/// A body, and the operands whose elements it takes.
class Reader {
public:
  explicit Reader(MapOp op)
      : op(op), body(op.getBody()), operands(op.getInputsMutable()) {}
  static Reader stepOf(ReduceOp op) {
    return {op, &op.getStep().front(), op.getInputsMutable(), 0, 0};
  }
  static Reader finishOf(ReduceOp op) {
    return {op, &op.getFinish().front(), op.getExtrasMutable(), 1,
            static_cast<unsigned>(op.getInputs().size())};
  }

  unsigned size() const { return operands.size(); }
  Access operator[](unsigned input) const {
    return getAccesses(op)[firstMap + input];
  }
  Block *getBody() const { return body; }
  /// Returns the element.
  Value add(const Access &access, unsigned position);
  /// Has the body use `element` in place of the input.
  void replace(unsigned input, Value element);
  /// Copies the body of `producer` in, in place of the input that it gives.
  void absorb(unsigned input, MapOp producer);
  void mergeEqualInputs();

private:
  Reader(Operation *op, Block *body, MutableOperandRange operands,
         unsigned firstArgument, unsigned firstMap)
      : op(op), body(body), operands(std::move(operands)),
        firstArgument(firstArgument), firstMap(firstMap) {}
  SmallVector<Attribute> getMaps() {
    return llvm::to_vector(op->getAttrOfType<ArrayAttr>("maps"));
  }
  void setMaps(ArrayRef<Attribute> maps) {
    op->setAttr("maps", ArrayAttr::get(op->getContext(), maps));
  }

  Operation *op;
  Block *body;
  MutableOperandRange operands;
  unsigned firstArgument = 0, firstMap = 0;
};

} // namespace

Value Reader::add(const Access &access, unsigned position) {
  Values values = OperandRange(operands);
  values.insert(values.begin() + position, access.value);
  operands.assign(values);
  SmallVector<Attribute> maps = getMaps();
  maps.insert(maps.begin() + firstMap + position,
              AffineMapAttr::get(access.map));
  setMaps(maps);
  return body->insertArgument(firstArgument + position,
                              getElementTypeOrSelf(access.value), op->getLoc());
}

void Reader::replace(unsigned input, Value element) {
  Value argument = body->getArgument(firstArgument + input);
  // Rounding to f32 only settles which NaN it is, and only results show that.
  if (auto rounding = element.getDefiningOp<RoundOp>();
      rounding && element.getType().isF32())
    argument.replaceUsesWithIf(rounding.getValue(), [](OpOperand &use) {
      return !isa<YieldOp, arith::BitcastOp>(use.getOwner());
    });
  argument.replaceAllUsesWith(element);
  if (element.getDefiningOp<RoundOp>() && element.use_empty())
    element.getDefiningOp()->erase();
  body->eraseArgument(firstArgument + input);
  operands.erase(input);
  SmallVector<Attribute> maps = getMaps();
  maps.erase(maps.begin() + firstMap + input);
  setMaps(maps);
}

void Reader::mergeEqualInputs() {
  for (unsigned input = size(); input--;)
    for (unsigned earlier = 0; earlier < input; ++earlier)
      if ((*this)[earlier] == (*this)[input]) {
        replace(input, body->getArgument(firstArgument + earlier));
        break;
      }
}

/// Clones the body of `op`, whose loop i becomes result i of `loops`.
static Value cloneBody(OpBuilder &b, MapOp op, ValueRange elements,
                       AffineMap loops) {
  IRMapping values;
  values.map(op.getBody()->getArguments(), elements);
  for (Operation &inner : op.getBody()->without_terminator())
    if (auto position = dyn_cast<IndexOp>(b.clone(inner, values)))
      position.setLoop(loops.getDimPosition(position.getLoop()));
  return values.lookupOrDefault(op.getBody()->getTerminator()->getOperand(0));
}

void Reader::absorb(unsigned input, MapOp producer) {
  AffineMap loops = (*this)[input].map;
  Values elements;
  for (auto [index, value] : llvm::enumerate(producer.getInputs()))
    elements.push_back(
        add({value, producer.getMap(index).compose(loops)}, input + 1 + index));
  auto b = OpBuilder::atBlockBegin(body);
  replace(input, cloneBody(b, producer, elements, loops));
}

//===----------------------------------------------------------------------===//
// A map into what reads it
//===----------------------------------------------------------------------===//

static Value skipCasts(Value tensor) {
  while (auto cast = tensor.getDefiningOp<tensor::CastOp>()) {
    // What a cast says about an argument is for the runtime to check.
    if (isa<BlockArgument>(cast.getSource()) &&
        !tensor::preservesStaticInformation(cast.getType(),
                                            cast.getSource().getType()))
      break;
    tensor = cast.getSource();
  }
  return tensor;
}

static bool isSimple(MapOp op) {
  return op && op.getNumResults() == 1 && op.getInits().empty() &&
         !op->hasAttr(attr::meant);
}

/// Whether it costs nothing to compute again: a fill, a copy or a widening.
static bool isFree(MapOp op) {
  return llvm::all_of(op.getBody()->without_terminator(), [](Operation &inner) {
    return isa<arith::ConstantOp, arith::ExtFOp>(inner) ||
           (isa<RoundOp>(inner) &&
            (inner.getResult(0).getType().isF32() ||
             matchPattern(inner.getOperand(0), m_Constant())));
  });
}

/// Absorbs the producers that `allows`, given the accesses that would come in
/// place of an input.
static void
absorbProducers(Reader reader,
                function_ref<bool(unsigned, MapOp, ArrayRef<Access>)> allows) {
  for (unsigned input = 0; input < reader.size();) {
    Access access = reader[input];
    auto producer = access.value.getDefiningOp<MapOp>();
    SmallVector<Access> sources;
    if (isSimple(producer))
      for (auto [index, value] : llvm::enumerate(producer.getInputs()))
        sources.push_back({value, producer.getMap(index).compose(access.map)});
    // Each element must not be computed more often than before.
    bool isReadOnce = access.value.hasOneUse() &&
                      access.rank() == access.map.getNumDims() &&
                      access.value.getParentBlock() ==
                          reader.getBody()->getParentOp()->getBlock();
    if (!isSimple(producer) || (!isFree(producer) && !isReadOnce) ||
        !allows(input, producer, sources)) {
      ++input;
      continue;
    }
    reader.absorb(input, producer);
    if (producer->use_empty())
      producer.erase();
  }
}

/// Whether each loop of `op` still has a size when `sources` replace an input.
static bool keepsLoops(Operation *op, unsigned input,
                       ArrayRef<Access> sources) {
  SmallVector<Access> accesses = getAccesses(op);
  accesses.erase(accesses.begin() + input);
  llvm::append_range(accesses, sources);
  return llvm::all_of(llvm::seq(accesses.front().map.getNumDims()),
                      [&](unsigned loop) {
                        return llvm::any_of(accesses, [&](const Access &each) {
                          return each.axisOf(loop);
                        });
                      });
}

/// Whether the last step of `op` can read through `access`.
static bool canFinishRead(ReduceOp op, const Access &access) {
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  if (op.getComm())
    return access.map.getResults() == out ||
           access.map.getResults() == out.take_back();
  if (!isMatmul(op))
    return true;
  unsigned columns = op.getOutMap().getDimPosition(out.size() - 1);
  return access.endsWith(columns) || !access.axisOf(columns);
}

static void fuseIntoMap(MapOp op) {
  Reader reader(op);
  reader.mergeEqualInputs();
  absorbProducers(reader, [&](unsigned input, MapOp, ArrayRef<Access> sources) {
    return keepsLoops(op, input, sources);
  });
  Reader(op).mergeEqualInputs();
}

static void fuseIntoReduction(ReduceOp op) {
  bool hasTiles = op.getComm() || isMatmul(op);
  absorbProducers(Reader::stepOf(op), [&](unsigned input, MapOp producer,
                                          ArrayRef<Access> sources) {
    if (usesF64(producer))
      return false;
    if (!hasTiles)
      return isPlainArithmetic(producer.getRegion()) &&
             keepsLoops(op, input, sources);
    // Packing widens, and reads weights in any layout.
    return op.getInputs().size() == 2 && isFree(producer) &&
           sources.size() == 1 &&
           !producer.getBody()->getArgument(0).use_empty() &&
           (input == 1 ? producer.getMap(0).isPermutation()
                       : producer.getMap(0).isIdentity());
  });
  absorbProducers(Reader::finishOf(op), [&](unsigned, MapOp producer,
                                            ArrayRef<Access> sources) {
    return isFree(producer) && llvm::all_of(sources, [&](const Access &source) {
             return canFinishRead(op, source);
           });
  });
}

//===----------------------------------------------------------------------===//
// A map into the reduction that it reads
//===----------------------------------------------------------------------===//

/// What `op` reads beside its `input`.
static SetVector<Value> getOtherSources(MapOp op, unsigned input) {
  SetVector<Value> sources;
  for (auto [index, value] : llvm::enumerate(op.getInputs()))
    if (index != input)
      sources.insert(value);
  getUsedValuesDefinedAbove(op->getRegions(), sources);
  return sources;
}

static StringRef findObstacle(MapOp op, unsigned input, ReduceOp reduction) {
  if (!reduction->hasOneUse())
    return "other ops need the sum itself";
  if (!op.getMap(input).isIdentity())
    return "it reads the sum in another shape";
  if (!isPlainArithmetic(op.getRegion()))
    return "it uses indices, or divides integers";
  if (usesF64(op))
    return "it reads or writes f64";
  if (!isa<FloatType>(getElementTypeOrSelf(op.getResult(0))))
    return "its result is no float";
  for (auto [index, value] : llvm::enumerate(op.getInputs()))
    if (!canFinishRead(reduction, {value, op.getMap(index).compose(
                                              reduction.getOutMap())}))
      return "one of its operands is not laid out like the sum, or a row of it";
  // One rank finishes each row for all.
  if (reduction.getCollective() == Collective::AllReduce &&
      !areSameOnAllRanks(op->getParentOfType<func::FuncOp>(),
                         getOtherSources(op, input)))
    return "its operands may differ between ranks; mc2.shard on the arguments "
           "that do would tell";
  return "";
}

static void moveIntoFinish(MapOp op, unsigned input, ReduceOp reduction) {
  if (llvm::any_of(getOtherSources(op, input), [&](Value source) {
        return source.getDefiningOp() &&
               source.getParentBlock() == op->getBlock() &&
               reduction->isBeforeInBlock(source.getDefiningOp());
      }))
    reduction->moveBefore(op);
  TensorBuilder replacement(op), early(reduction);
  Value out = early.empty(early.sizesOf(reduction.getOut()),
                          getElementTypeOrSelf(op.getResult(0)));
  reduction.getOutMutable().assign(out);
  reduction.getResult().setType(cast<RankedTensorType>(out.getType()));

  Reader finish = Reader::finishOf(reduction);
  Operation *yield = finish.getBody()->getTerminator();
  Values elements;
  for (auto [index, value] : llvm::enumerate(op.getInputs()))
    elements.push_back(index == input
                           ? yield->getOperand(0)
                           : finish.add({value, op.getMap(index).compose(
                                                    reduction.getOutMap())},
                                        finish.size()));
  OpBuilder b(yield);
  yield->setOperand(0, cloneBody(b, op, elements, op.getMap(input)));
  replacement.replaceWith(reduction.getResult());
}

static void fuseIntoLastReduction(MapOp op) {
  ReduceOp last;
  unsigned input = 0;
  for (auto [index, value] : llvm::enumerate(op.getInputs()))
    if (auto reduction = value.getDefiningOp<ReduceOp>();
        reduction && !reduction->hasAttr(attr::meant) &&
        reduction->getBlock() == op->getBlock() &&
        rankOf(value) == op.getLoops() &&
        (!last || last->isBeforeInBlock(reduction))) {
      last = reduction;
      input = index;
    }
  if (!last)
    return;
  StringRef obstacle = findObstacle(op, input, last);
  if (last.getInputs().size() == 2 || last.getComm())
    emitRemark(op.getLoc())
        << (obstacle.empty()
                ? "fused into the last step of the sum that it reads"
                : "not fused into the sum that it reads: ")
        << obstacle;
  if (obstacle.empty())
    moveIntoFinish(op, input, last);
}

/// The ops' own loops tie the sizes that a cast states.
static void readThroughCasts(Operation *op) {
  for (OpOperand *input :
       cast<DestinationStyleOpInterface>(op).getDpsInputOperands()) {
    Value given = input->get();
    input->set(skipCasts(given));
    while (isa_and_nonnull<tensor::CastOp>(given.getDefiningOp()) &&
           given.use_empty()) {
      Operation *cast = given.getDefiningOp();
      given = cast->getOperand(0);
      cast->erase();
    }
  }
}

void fuseElementwise(func::FuncOp function) {
  for (Operation *op : llvm::filter_to_vector(getProgram(function),
                                              llvm::IsaPred<MapOp, ReduceOp>))
    readThroughCasts(op);
  // An op erases only earlier ones, and itself.
  for (MapOp op : getProgramOps<MapOp>(function))
    if (!op->hasAttr(attr::meant))
      fuseIntoMap(op);
  for (MapOp op : getProgramOps<MapOp>(function))
    if (isSimple(op)) {
      readThroughCasts(op);
      fuseIntoLastReduction(op);
    }
  for (ReduceOp op : getProgramOps<ReduceOp>(function))
    if (!op->hasAttr(attr::meant))
      fuseIntoReduction(op);
}

} // namespace mc2
