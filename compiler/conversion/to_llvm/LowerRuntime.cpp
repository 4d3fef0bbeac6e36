#include "abi/kernel_abi.h"
#include "compiler/Passes.h"
#include "compiler/conversion/to_llvm/AbiBuilder.h"
#include "compiler/conversion/to_llvm/Splitting.h"
#include "compiler/conversion/to_llvm/Strings.h"
#include "dialects/mc2/ScalarOps.h"
#include "dialects/mc2k/Ops.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_LOWERRUNTIMEPASS
#include "compiler/Passes.h.inc"

static_assert(static_cast<int>(Collective::AllReduce) == MC2_ALL_REDUCE &&
              static_cast<int>(Collective::ReduceScatter) ==
                  MC2_REDUCE_SCATTER &&
              static_cast<int>(Collective::AllGather) == MC2_ALL_GATHER);
static_assert(static_cast<int>(rt::Route::Next) == MC2_ROUTE_NEXT &&
              static_cast<int>(rt::Route::Owners) == MC2_ROUTE_OWNERS &&
              static_cast<int>(rt::Route::All) == MC2_ROUTE_ALL);

static_assert(static_cast<int>(ExchangeKind::SplitColumns) ==
                  MC2_SPLIT_COLUMNS &&
              static_cast<int>(ExchangeKind::SplitRows) == MC2_SPLIT_ROWS &&
              static_cast<int>(ExchangeKind::ToExperts) == MC2_TO_EXPERTS &&
              static_cast<int>(ExchangeKind::FromExperts) == MC2_FROM_EXPERTS &&
              static_cast<int>(ExchangeKind::CountTokens) == MC2_COUNT_TOKENS);
static_assert(Int8MatmulOp::maxTerms == MC2_MAX_INT8_TERMS);

namespace {

/// Lowers one public function. Each `lower` returns what replaces the results.
class EntryLowering {
public:
  EntryLowering(func::FuncOp function, const LLVMTypeConverter &types,
                SymbolTable &symbols)
      : b(function, types), function(function), symbols(symbols) {}

  LogicalResult run();

private:
  void readBuffers();
  Value bufferOf(BlockArgument argument);
  void moveBodyHere(Operation *op, Value argument);
  void outline(rt::ParallelOp op);
  void loopOverAttempts();
  Values loadIndices(Value base, ArrayRef<size_t> offsets);

  Values takeTurn(Operation *op, size_t function);
  Values hasFeature(int64_t feature);

  Values lower(rt::ScheduleOp op);
  Values lower(rt::ExchangeOp op);
  Values lower(rt::DueOp op) {
    return takeTurn(op, offsetof(mc2_context, due));
  }
  Values lower(rt::AdvanceOp op) {
    return takeTurn(op, offsetof(mc2_context, advance));
  }
  Values lower(rt::TileOp op);
  Values lower(rt::SendOp op);
  Values lower(rt::ReceiveOp op);
  Values lower(rt::PartOp op);
  Values lower(rt::PlanOp op);
  Values lower(rt::PlanStepOp op);
  Values lower(rt::HasBf16DotOp) { return hasFeature(MC2_FEATURE_BF16_DOT); }
  Values lower(rt::HasInt8DotOp) { return hasFeature(MC2_FEATURE_INT8_DOT); }
  Values lower(memref::AllocOp op);
  Values lower(RequireOp op);
  Values lower(rt::LaunchOp op);
  Values lower(rt::TableOp op);
  Values lower(rt::UploadOp op);
  Values lower(rt::TensorMapOp op);
  Values lower(rt::DownloadOp op) {
    return {b.callOrReturn(context, offsetof(mc2_context, download),
                           {op.getDevice(), op.getBytes()})};
  }
  Values lower(rt::AttemptOp op) {
    op->getBlock()->getOperations().splice(op->getIterator(),
                                           op.getBody()->getOperations());
    hasAttempt = true;
    return {};
  }
  Values lower(rt::PartCountOp op) {
    return {b.loadIndex(op.getParts(), offsetof(mc2_parts, count))};
  }
  Values lower(rt::PlanSizeOp op) {
    return loadIndices(op.getPlan(), {offsetof(mc2_plan, step_count),
                                      offsetof(mc2_plan, level_count)});
  }
  Values lower(rt::ThreadCountOp) {
    return {b.loadIndex(context, offsetof(mc2_context, threads))};
  }
  Values lower(rt::PackedOp op) {
    return {b.loadPointer(bufferOf(cast<BlockArgument>(op.getWeights())),
                          offsetof(mc2_buffer, packed))};
  }
  Values lower(memref::DeallocOp) {
    b.call(context, offsetof(mc2_context, deallocate), nullptr, {});
    return {};
  }
  Values lower(ShareSizeOp op) {
    return {b.call(context, offsetof(mc2_context, share_size), b.getI64Type(),
                   op.getSize())};
  }
  Values lower(BarrierOp) {
    b.callOrReturn(context, offsetof(mc2_context, total_size), b.constant(0));
    return {};
  }
  Values lower(TotalSizeOp op) {
    return {
        b.loadIndex(b.callOrReturn(context, offsetof(mc2_context, total_size),
                                   op.getSize()),
                    0)};
  }

  AbiBuilder b;
  func::FuncOp function;
  SymbolTable &symbols;
  Value context, buffers;
  bool hasAttempt = false;
};

} // namespace

Values EntryLowering::loadIndices(Value base, ArrayRef<size_t> offsets) {
  return llvm::map_to_vector(
      offsets, [&](size_t offset) { return b.loadIndex(base, offset); });
}

Values EntryLowering::lower(rt::ScheduleOp op) {
  Value collective = b.allocateOnStack(LLVM::LLVMArrayType::get(
      b.getI64Type(), sizeof(mc2_collective) / sizeof(int64_t)));
  auto set = [&](size_t offset, Value value) {
    b.store(value, collective, offset);
  };
  set(offsetof(mc2_collective, kind),
      b.constant(static_cast<int64_t>(op.getCollective())));
  set(offsetof(mc2_collective, part_type),
      b.constant(toDType(op.getPartType())));
  set(offsetof(mc2_collective, result_type),
      b.constant(toDType(op.getResultType())));
  set(offsetof(mc2_collective, input_rows), op.getInputRows());
  set(offsetof(mc2_collective, output_rows), op.getOutputRows());
  set(offsetof(mc2_collective, row_group), op.getRowGroup());
  set(offsetof(mc2_collective, columns), op.getColumns());
  set(offsetof(mc2_collective, terms),
      op.getTerms() ? op.getTerms() : b.constant(0));
  set(offsetof(mc2_collective, leaf),
      b.constant(op.getTerms() ? getAbiLeaf(op.getOrderAttr()) : 0));

  Value schedule =
      b.callOrReturn(context, offsetof(mc2_context, schedule), collective);
  return {schedule,
          b.loadIndex(schedule, offsetof(mc2_schedule, tile_count)),
          b.loadIndex(schedule, offsetof(mc2_schedule, max_tile_rows)),
          b.addressOf(schedule, offsetof(mc2_schedule, handover)),
          b.addressOf(schedule, offsetof(mc2_schedule, own)),
          b.addressOf(schedule, offsetof(mc2_schedule, join))};
}

Values EntryLowering::lower(rt::ExchangeOp op) {
  Value exchange = b.allocateOnStack(LLVM::LLVMArrayType::get(
      b.getI64Type(), sizeof(mc2_exchange) / sizeof(int64_t)));
  b.store(b.constant(static_cast<int64_t>(op.getKind())), exchange,
          offsetof(mc2_exchange, kind));
  b.store(b.constant(toDType(op.getOut().getType().getElementType())), exchange,
          offsetof(mc2_exchange, type));
  for (auto [field, matrix] :
       {std::pair<size_t, Value>{offsetof(mc2_exchange, input), op.getInput()},
        {offsetof(mc2_exchange, output), op.getOut()},
        {offsetof(mc2_exchange, by_source), op.getBySource()},
        {offsetof(mc2_exchange, by_expert), op.getByExpert()},
        {offsetof(mc2_exchange, ids), op.getIds()},
        {offsetof(mc2_exchange, active), op.getActive()}})
    b.storeMatrix(matrix, exchange, field);
  return {b.loadIndex(
      b.callOrReturn(context, offsetof(mc2_context, exchange), exchange), 0)};
}

Values EntryLowering::takeTurn(Operation *op, size_t function) {
  Value runs = b.callOrReturn(context, function, op->getOperand(0));
  Value values = b.loadPointer(runs, offsetof(mc2_runs, values));
  Value count = b.loadIndex(runs, offsetof(mc2_runs, value_count));
  return {b.makeMemRef(cast<MemRefType>(op->getResult(0).getType()), values,
                       count, b.constant(1))};
}

Values EntryLowering::lower(rt::TileOp op) {
  Value tile =
      b.callOrReturn(context, offsetof(mc2_context, tile), op.getIndex());
  Values fields = loadIndices(
      tile, {offsetof(mc2_tile, column), offsetof(mc2_tile, columns),
             offsetof(mc2_tile, rows), offsetof(mc2_tile, own_rows),
             offsetof(mc2_tile, own_row), offsetof(mc2_tile, own_offset)});
  Value table = b.loadPointer(tile, offsetof(mc2_tile, row_table));
  fields[2] =
      b.makeMemRef(op.getRows().getType(), table, fields[2], b.constant(1));
  return fields;
}

void EntryLowering::moveBodyHere(Operation *op, Value argument) {
  Block &body = op->getRegion(0).front();
  body.getArgument(0).replaceAllUsesWith(
      b.fromLLVM(argument, body.getArgument(0).getType()));
  op->getBlock()->getOperations().splice(op->getIterator(),
                                         body.getOperations());
}

Values EntryLowering::lower(rt::SendOp op) {
  Value route = b.constant(static_cast<int64_t>(op.getRoute()));
  Value slot = b.callOrReturn(context, offsetof(mc2_context, acquire),
                              {route, op.getIndex()});
  Values sizes =
      loadIndices(slot, {offsetof(mc2_slot, rows), offsetof(mc2_slot, count),
                         offsetof(mc2_slot, columns)});
  Values strides = loadIndices(
      slot, {offsetof(mc2_slot, row_stride), offsetof(mc2_slot, count_stride)});
  strides.push_back(b.constant(1));
  auto type = cast<MemRefType>(op.getRegion().getArgument(0).getType());
  if (type.getRank() == 2) {
    sizes.erase(&sizes[1]);
    strides.erase(&strides[1]);
  }
  moveBodyHere(op,
               b.makeMemRef(type, b.loadPointer(slot, offsetof(mc2_slot, data)),
                            sizes, strides));
  b.call(context, offsetof(mc2_context, publish), nullptr, route);
  return {};
}

Values EntryLowering::lower(rt::ReceiveOp op) {
  Value route = b.constant(static_cast<int64_t>(op.getRoute()));
  moveBodyHere(op, b.callOrReturn(context, offsetof(mc2_context, wait),
                                  {route, op.getIndex()}));
  b.call(context, offsetof(mc2_context, release), nullptr, route);
  return {};
}

Values EntryLowering::lower(rt::PartOp op) {
  Value part =
      b.element(b.loadPointer(op.getParts(), offsetof(mc2_parts, parts)),
                op.getIndex(), sizeof(mc2_part));
  Values sizes = loadIndices(
      part, {offsetof(mc2_part, rows), offsetof(mc2_part, columns)});
  Values strides{b.loadInteger(part, offsetof(mc2_part, row_stride)),
                 b.constant(1)};
  return {b.makeMemRef(op.getPart().getType(),
                       b.loadPointer(part, offsetof(mc2_part, data)), sizes,
                       strides),
          b.loadIndex(part, offsetof(mc2_part, row)),
          b.loadIndex(part, offsetof(mc2_part, position))};
}

Values EntryLowering::lower(rt::PlanOp op) {
  return {
      b.callOrReturn(context, offsetof(mc2_context, plan),
                     {b.constant(getAbiLeaf(op.getOrder())), op.getTerms()})};
}

Values EntryLowering::lower(rt::PlanStepOp op) {
  Value step = b.element(b.loadPointer(op.getPlan(), offsetof(mc2_plan, steps)),
                         op.getIndex(), sizeof(mc2_step));
  return loadIndices(step,
                     {offsetof(mc2_step, begin), offsetof(mc2_step, end),
                      offsetof(mc2_step, start), offsetof(mc2_step, merges),
                      offsetof(mc2_step, level), offsetof(mc2_step, output)});
}

Values EntryLowering::hasFeature(int64_t feature) {
  Value features = b.loadInteger(context, offsetof(mc2_context, features));
  Value bit = arith::AndIOp::create(b, features, b.constant(feature));
  return {
      arith::CmpIOp::create(b, arith::CmpIPredicate::ne, bit, b.constant(0))};
}

Values EntryLowering::lower(memref::AllocOp op) {
  MemRefType type = op.getType();
  Values sizes(type.getRank()), strides(type.getRank());
  Index elements = b.index(Index(1).get(b));
  for (int64_t axis = type.getRank(); axis--;) {
    Index size =
        type.isDynamicDim(axis)
            ? b.index(op.getDynamicSizes()[type.getDynamicDimIndex(axis)])
            : Index(type.getDimSize(axis));
    sizes[axis] = size.get(b);
    strides[axis] = elements.get(b);
    elements = elements * size;
  }
  Index bytes = elements * getElementBytes(type.getElementType());
  Value data =
      b.callOrReturn(context, offsetof(mc2_context, allocate), bytes.get(b));
  return {b.makeMemRef(type, data, sizes, strides)};
}

Values EntryLowering::lower(RequireOp op) {
  LLVM::GlobalOp global = defineMessage(op, symbols);
  b.when(
      op.getCondition(), [] {},
      [&] {
        Values arguments{LLVM::AddressOfOp::create(b, global)};
        llvm::append_range(arguments, op.getValues());
        arguments.resize(1 + RequireOp::maxValues, b.constant(0));
        b.call(context, offsetof(mc2_context, reject), nullptr, arguments);
        if (!op->getParentOfType<rt::ParallelOp>())
          rt::ReturnIfNullOp::create(
              b, LLVM::ZeroOp::create(b, b.getPointerType()));
      });
  return {};
}

Values EntryLowering::lower(rt::LaunchOp op) {
  constexpr size_t word = sizeof(int64_t);
  Value launch = b.allocateOnStack(LLVM::LLVMArrayType::get(
      b.getI64Type(), sizeof(mc2_launch) / word + op.getWords().size()));
  auto addressOf = [&](StringRef name) -> Value {
    return LLVM::AddressOfOp::create(b, b.getPointerType(), name);
  };
  for (auto [offset, value] :
       {std::pair{offsetof(mc2_launch, ptx), addressOf(op.getPtx())},
        {offsetof(mc2_launch, entry), addressOf(op.getEntry())},
        {offsetof(mc2_launch, blocks), op.getBlocks()},
        {offsetof(mc2_launch, threads), op.getThreads()},
        {offsetof(mc2_launch, shared_bytes), op.getSharedBytes()},
        {offsetof(mc2_launch, arguments),
         b.addressOf(launch, sizeof(mc2_launch))},
        {offsetof(mc2_launch, argument_count),
         b.constant(op.getWords().size())},
        {offsetof(mc2_launch, can_reject), b.constant(op.getCanReject())}})
    b.store(value, launch, offset);
  for (auto [place, value] : llvm::enumerate(op.getWords()))
    b.store(value, launch, sizeof(mc2_launch) + place * word);
  b.callOrReturn(context, offsetof(mc2_context, launch), launch);
  return {};
}

Values EntryLowering::lower(rt::TableOp op) {
  bool isPlan = isa<PlanType>(op.getList().getType());
  Value rows = b.loadPointer(op.getList(), isPlan ? offsetof(mc2_plan, steps)
                                                  : offsetof(mc2_parts, parts));
  Value count =
      b.loadInteger(op.getList(), isPlan ? offsetof(mc2_plan, step_count)
                                         : offsetof(mc2_parts, count));
  Value fields = b.constant((isPlan ? sizeof(mc2_step) : sizeof(mc2_part)) /
                            sizeof(int64_t));
  return {b.makeMemRef(op.getType(), rows, {count, fields},
                       {fields, b.constant(1)})};
}

Values EntryLowering::lower(rt::UploadOp op) {
  MemRefDescriptor buffer(b.toLLVM(op.getHost()));
  Value bytes = b.constant(getElementBytes(op.getType().getElementType()));
  for (unsigned axis = 0; axis < op.getType().getRank(); ++axis)
    bytes = LLVM::MulOp::create(b, bytes, buffer.size(b, b.getLoc(), axis));
  Value copy = b.callOrReturn(context, offsetof(mc2_context, upload),
                              {buffer.alignedPtr(b, b.getLoc()), bytes,
                               b.constant(op.getIsConstant())});
  buffer.setAllocatedPtr(b, b.getLoc(), copy);
  buffer.setAlignedPtr(b, b.getLoc(), copy);
  return {buffer};
}

Values EntryLowering::lower(rt::TensorMapOp op) {
  Value map = b.allocateOnStack(
      LLVM::LLVMArrayType::get(b.getI64Type(), op->getNumOperands()));
  for (auto [place, value] : llvm::enumerate(op->getOperands()))
    b.store(value, map, place * sizeof(int64_t));
  return {b.callOrReturn(context, offsetof(mc2_context, tensor_map), map)};
}

/// Makes the region a function, whose closure holds what it uses from outside.
void EntryLowering::outline(rt::ParallelOp op) {
  Region &region = op.getRegion();
  SetVector<Value> used;
  getUsedValuesDefinedAbove(region, used);
  b.setLoc(op.getLoc());
  b.setInsertionPoint(op);
  auto isConstant = [](Value value) {
    return value.getDefiningOp() &&
           value.getDefiningOp()->hasTrait<OpTrait::ConstantLike>();
  };
  Values fields;
  for (Value value : used)
    if (!isConstant(value))
      fields.push_back(b.toLLVM(value));
  Type pointer = b.getPointerType(), i64 = b.getI64Type();
  auto closureType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), llvm::to_vector(ValueRange(fields).getTypes()));
  auto fieldAddress = [&](Value closure, size_t field) -> Value {
    return LLVM::GEPOp::create(
        b, pointer, closureType, closure,
        ArrayRef<LLVM::GEPArg>{0, static_cast<int32_t>(field)});
  };
  Value closure = b.allocateOnStack(closureType);
  for (auto [field, value] : llvm::enumerate(fields))
    LLVM::StoreOp::create(b, value, fieldAddress(closure, field));

  auto task = func::FuncOp::create(op.getLoc(), "task",
                                   b.getFunctionType({pointer, i64, i64}, {}));
  task.setPrivate();
  symbols.insert(task);
  Value address =
      func::ConstantOp::create(b, task.getFunctionType(), task.getName());
  b.call(context, offsetof(mc2_context, parallel), nullptr,
         {op.getTasks(), op.getCost(), address, closure});

  Block *entry = task.addEntryBlock();
  b.setInsertionPointToStart(entry);
  size_t field = 0;
  for (Value value : used) {
    Value inside;
    if (isConstant(value)) {
      inside = b.clone(*value.getDefiningOp())->getResult(0);
    } else {
      inside = LLVM::LoadOp::create(b, fields[field].getType(),
                                    fieldAddress(entry->getArgument(0), field));
      ++field;
    }
    replaceAllUsesInRegionWith(value, b.fromLLVM(inside, value.getType()),
                               region);
  }
  for (BlockArgument argument : region.getArguments())
    argument.replaceAllUsesWith(b.fromLLVM(
        entry->getArgument(argument.getArgNumber() + 1), argument.getType()));
  entry->getOperations().splice(entry->end(), region.front().getOperations());
  b.setInsertionPointToEnd(entry);
  func::ReturnOp::create(b);
  op.erase();
}

Value EntryLowering::bufferOf(BlockArgument argument) {
  auto earlier =
      function.getArgumentTypes().take_front(argument.getArgNumber());
  return b.addressOf(buffers,
                     llvm::count_if(earlier, llvm::IsaPred<MemRefType>) *
                         sizeof(mc2_buffer));
}

void EntryLowering::readBuffers() {
  Block &entry = function.front();
  b.setLoc(function.getLoc());
  b.setInsertionPointToStart(&entry);
  unsigned count = function.getArgumentTypes().size();
  for (BlockArgument argument : entry.getArguments().take_front(count)) {
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type)
      continue; // The context knows the communicator.
    Value buffer = bufferOf(argument);
    Values sizes, strides;
    for (int64_t axis = 0; axis < type.getRank(); ++axis) {
      sizes.push_back(b.loadInteger(buffer, offsetof(mc2_buffer, sizes) +
                                                axis * sizeof(int64_t)));
      strides.push_back(b.loadInteger(buffer, offsetof(mc2_buffer, strides) +
                                                  axis * sizeof(int64_t)));
    }
    argument.replaceAllUsesWith(
        b.makeMemRef(type, b.loadPointer(buffer, offsetof(mc2_buffer, data)),
                     sizes, strides));
  }
  entry.eraseArguments(0, count);
  function.removeArgAttrsAttr();
  function.setType(b.getFunctionType(entry.getArgumentTypes(), {}));
}

/// The body becomes a function, so that a failed wait leaves it by returning.
void EntryLowering::loopOverAttempts() {
  auto attempt = func::FuncOp::create(function.getLoc(), "attempt",
                                      function.getFunctionType());
  attempt.setPrivate();
  symbols.insert(attempt);
  attempt.getBody().takeBody(function.getBody());

  Block *entry = function.addEntryBlock();
  Block *retry = function.addBlock(), *exit = function.addBlock();
  b.setLoc(function.getLoc());
  b.setInsertionPointToEnd(entry);
  LLVM::BrOp::create(b, retry);
  b.setInsertionPointToEnd(retry);
  func::CallOp::create(b, attempt, entry->getArguments());
  Value verdict =
      b.call(entry->getArgument(0), offsetof(mc2_context, end_attempt),
             b.getI64Type(), {});
  Value runsAgain =
      LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ne, verdict, b.constant(0));
  LLVM::CondBrOp::create(b, runsAgain, retry, exit);
  b.setInsertionPointToEnd(exit);
  func::ReturnOp::create(b);
}

LogicalResult EntryLowering::run() {
  for (BlockArgument argument : function.getArguments())
    if (!isa<MemRefType, CommType>(argument.getType()))
      return emitError(argument.getLoc())
             << "an argument is " << argument.getType()
             << ", but must be a buffer; run mc2-bufferize first";
  SmallVector<Operation *> work;
  SmallVector<rt::ParallelOp> parallel;
  function.walk<WalkOrder::PreOrder>(
      [&](Operation *op) { work.push_back(op); });
  function.walk([&](rt::ParallelOp op) { parallel.push_back(op); });
  for (Operation *op : work) {
    if (isa<OrderedOpInterface>(op) ||
        isa_and_nonnull<kernel::KDialect>(op->getDialect()))
      return op->emitOpError(
          "has no code yet; run mc2-overlap and mc2-target first");
    if (auto packed = dyn_cast<rt::PackedOp>(op);
        packed &&
        !llvm::is_contained(function.getArguments(), packed.getWeights()))
      return op->emitOpError("needs an argument of the kernel");
  }

  context = function.front().addArgument(b.getPointerType(), function.getLoc());
  buffers = function.front().addArgument(b.getPointerType(), function.getLoc());
  for (Operation *op : work)
    TypeSwitch<Operation *>(op)
        .Case<rt::AttemptOp, rt::ScheduleOp, rt::TileOp, rt::SendOp,
              rt::ReceiveOp, rt::PartOp, rt::PartCountOp, rt::PlanOp,
              rt::PlanSizeOp, rt::PlanStepOp, rt::ThreadCountOp, rt::ExchangeOp,
              rt::DueOp, rt::AdvanceOp, rt::HasBf16DotOp, rt::HasInt8DotOp,
              rt::PackedOp, rt::LaunchOp, rt::TableOp, rt::UploadOp,
              rt::DownloadOp, rt::TensorMapOp, BarrierOp, memref::AllocOp,
              memref::DeallocOp, RequireOp, ShareSizeOp, TotalSizeOp>(
            [&](auto known) {
              b.setLoc(op->getLoc());
              b.setInsertionPoint(op);
              for (auto [result, value] :
                   llvm::zip_equal(op->getResults(), lower(known)))
                result.replaceAllUsesWith(b.fromLLVM(value, result.getType()));
              op->erase();
            });
  readBuffers();
  for (rt::ParallelOp op : parallel)
    outline(op);
  splitIfLong(b, function, symbols);
  if (hasAttempt)
    loopOverAttempts();
  return success();
}

namespace {

struct LowerRuntime : impl::LowerRuntimePassBase<LowerRuntime> {
  void runOnOperation() override {
    LLVMTypeConverter types(&getContext());
    SymbolTable symbols(getOperation());
    for (func::FuncOp function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      bool hasAbi = llvm::any_of(function.getArgumentTypes(),
                                 llvm::IsaPred<LLVM::LLVMPointerType>);
      if (function.isPublic() && !hasAbi &&
          failed(EntryLowering(function, types, symbols).run()))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mc2
