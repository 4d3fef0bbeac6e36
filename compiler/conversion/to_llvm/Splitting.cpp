#include "compiler/conversion/to_llvm/Splitting.h"

#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace mc2 {

namespace {

/// The entry's stack, which holds what one part leaves for later ones. Its
/// first word is null until a part has run to its end.
class Frame {
public:
  explicit Frame(AbiBuilder &b) : b(b) {}
  /// Makes `value`, from an earlier part, available at the insertion point.
  Value receive(Value value, Value frame);
  int64_t getWords() const { return words; }

private:
  size_t reserve(Type type);

  AbiBuilder &b;
  DataLayout layout;
  DenseMap<Value, size_t> offsets;
  int64_t words = 1;
};

} // namespace

static constexpr size_t wordBytes = sizeof(int64_t);

size_t Frame::reserve(Type type) {
  int64_t size =
      llvm::divideCeil(layout.getTypeSize(type).getFixedValue(), wordBytes);
  return std::exchange(words, words + size) * wordBytes;
}

Value Frame::receive(Value value, Value frame) {
  Operation *source = value.getDefiningOp();
  if (source->hasTrait<OpTrait::ConstantLike>())
    return b.clone(*source)->getResult(0);
  auto [place, isNew] = offsets.try_emplace(value);
  // The runtime may keep a pointer to this memory beyond the part.
  if (auto room = dyn_cast<LLVM::AllocaOp>(source)) {
    if (isNew)
      place->second = reserve(room.getElemType());
    return b.addressOf(frame, place->second);
  }
  Type type = b.toLLVM(value.getType());
  if (isNew) {
    place->second = reserve(type);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfter(source);
    Value converted = b.toLLVM(value);
    LLVM::StoreOp::create(
        b, converted,
        b.addressOf(source->getBlock()->getArguments().back(), place->second),
        wordBytes);
  }
  return b.fromLLVM(LLVM::LoadOp::create(
                        b, type, b.addressOf(frame, place->second), wordBytes),
                    value.getType());
}

static std::vector<SmallVector<Operation *>> cutIntoRuns(Block &body) {
  constexpr int64_t opsInRun = 384;
  std::vector<SmallVector<Operation *>> runs;
  int64_t count = opsInRun;
  for (Operation &op : body.without_terminator()) {
    if (isa<LLVM::AllocaOp>(op) || op.hasTrait<OpTrait::ConstantLike>())
      continue;
    if (count >= opsInRun) {
      runs.emplace_back();
      count = 0;
    }
    runs.back().push_back(&op);
    op.walk([&](Operation *) { ++count; });
  }
  return runs;
}

static func::FuncOp createPart(AbiBuilder &b, func::FuncOp entry,
                               ArrayRef<Operation *> ops, Frame &frame) {
  SmallVector<Type> arguments(entry.getArgumentTypes());
  arguments.push_back(b.getPointerType());
  auto part = func::FuncOp::create(entry.getLoc(), "part",
                                   b.getFunctionType(arguments, {}));
  part.setPrivate();
  // The lowering of `func` drops its own no_inline.
  part->setAttr("passthrough", b.getStrArrayAttr({"noinline"}));
  Block *body = part.addEntryBlock();
  for (Operation *op : ops)
    op->moveBefore(body, body->end());
  Value memory = body->getArguments().back();
  b.setInsertionPointToEnd(body);
  b.store(memory, memory, 0);
  func::ReturnOp::create(b);

  DenseMap<Value, Value> received;
  for (auto [given, own] :
       llvm::zip(entry.getArguments(), body->getArguments()))
    received[given] = own;
  for (Operation *op : ops)
    op->walk([&](Operation *inner) {
      for (OpOperand &operand : inner->getOpOperands()) {
        if (part.getBody().isAncestor(operand.get().getParentRegion()))
          continue;
        Value &own = received[operand.get()];
        b.setInsertionPoint(op);
        own = own ? own : frame.receive(operand.get(), memory);
        operand.set(own);
      }
    });
  return part;
}

void splitIfLong(AbiBuilder &b, func::FuncOp function, SymbolTable &symbols) {
  Block &body = function.front();
  std::vector<SmallVector<Operation *>> runs = cutIntoRuns(body);
  constexpr size_t fewRuns = 8;
  if (runs.size() <= fewRuns)
    return;
  b.setLoc(function.getLoc());
  Frame frame(b);
  SmallVector<func::FuncOp> parts;
  for (ArrayRef<Operation *> run : runs)
    symbols.insert(parts.emplace_back(createPart(b, function, run, frame)));

  body.clear();
  b.setInsertionPointToEnd(&body);
  Value memory = b.allocateOnStack(
      LLVM::LLVMArrayType::get(b.getI64Type(), frame.getWords()));
  Values arguments(body.args_begin(), body.args_end());
  arguments.push_back(memory);
  for (func::FuncOp part : parts) {
    b.store(LLVM::ZeroOp::create(b, b.getPointerType()), memory, 0);
    func::CallOp::create(b, part, arguments);
    rt::ReturnIfNullOp::create(b, b.loadPointer(memory, 0));
  }
  func::ReturnOp::create(b);
}

} // namespace mc2
