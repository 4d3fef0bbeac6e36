#include "compiler/Passes.h"
#include "compiler/builder/Matrices.h"
#include "compiler/transforms/ExchangeOverlap.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2k/Ops.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_OVERLAPPASS
#include "compiler/Passes.h.inc"

using rt::Route;

namespace {

/// One tile of a schedule, and its transfers.
class Tile {
public:
  Tile(Emitter &b, rt::ScheduleOp schedule, Index position)
      : b(b), op(create(b, schedule, position)) {}

  Value rowTable() { return op.getRows(); }
  Index column() { return b.index(op.getColumn()); }
  Index columns() { return b.index(op.getColumns()); }
  Window window(Index row, Index rows) {
    return {row, rows, column(), columns()};
  }
  /// This rank's rows, in a matrix that has all rows.
  Window ownInWhole() {
    return window(b.index(op.getOwnRow()), b.index(op.getOwnRows()));
  }
  /// This rank's rows, in a matrix that has only those that it owns.
  Window ownInShard() {
    return window(b.index(op.getOwnOffset()), b.index(op.getOwnRows()));
  }

  void send(Route route, MemRefType slot, function_ref<void(Value)> fill) {
    transfer<rt::SendOp>(route, slot, fill);
  }
  void receive(Route route, function_ref<void(Value)> read) {
    transfer<rt::ReceiveOp>(route, b.getType<PartsType>(), read);
  }

  /// Receives every owner's rows. Copies them to their place in `whole`, and to
  /// their place in the tile in `staging`; either may be null.
  void collect(Type element, Value whole, Value staging) {
    receive(Route::All, [&](Value parts) {
      Type index = b.getIndexType();
      b.loop(b.index(rt::PartCountOp::create(b, index, parts)),
             [&](Index number) {
               auto part = rt::PartOp::create(b, getRowsType(element), index,
                                              index, parts, number.get(b));
               auto copyTo = [&](Value matrix, Value row) {
                 Window place = window(b.index(row), b.dim(part.getPart(), 0));
                 memref::CopyOp::create(b, part.getPart(),
                                        subview(b, matrix, place));
               };
               if (whole)
                 copyTo(whole, part.getRow());
               if (staging)
                 copyTo(staging, part.getPosition());
             });
    });
  }

private:
  static rt::TileOp create(Emitter &b, rt::ScheduleOp schedule,
                           Index position) {
    Type index = b.getIndexType();
    Type table = MemRefType::get({ShapedType::kDynamic}, index);
    return rt::TileOp::create(b, index, index, table, index, index, index,
                              schedule.getSchedule(), position.get(b));
  }

  template <typename Op>
  void transfer(Route route, Type argument, function_ref<void(Value)> body) {
    auto transfer = Op::create(b, op.getSchedule(), op.getIndex(), route);
    b.fill(transfer.getRegion(), argument,
           [&](ValueRange arguments) { body(arguments.front()); });
  }

  Emitter &b;
  rt::TileOp op;
};

/// What `mc2rt.schedule` needs to know.
struct Exchange {
  Collective collective;
  Value comm;
  /// As written, and as a matrix.
  Value shapedInput, input;
  Index outputRows, columns;
  Type partType, resultType;
  Value terms;
  Attribute order;
};

} // namespace

static rt::ScheduleOp createSchedule(Emitter &b, const Exchange &exchange) {
  Index rowGroup = 1;
  for (int64_t axis = 1;
       axis + 1 < cast<MemRefType>(exchange.shapedInput.getType()).getRank();
       ++axis)
    rowGroup = rowGroup * b.dim(exchange.shapedInput, axis);
  Values sizes{b.dim(exchange.input, 0).get(b), exchange.outputRows.get(b),
               rowGroup.get(b), exchange.columns.get(b)};
  Type index = b.getIndexType(), plan = b.getType<PlanType>();
  return rt::ScheduleOp::create(
      b, b.getType<rt::ScheduleType>(), index, index, plan, plan, plan,
      exchange.comm, exchange.collective, sizes[0], sizes[1], sizes[2],
      sizes[3], exchange.terms, exchange.order, exchange.partType,
      exchange.resultType);
}

/// In iteration i, stage s works on tile i - s. So what a stage waits for was
/// sent a whole iteration earlier, and no rank sends more than one tile ahead.
static void emitPipeline(Emitter &b, rt::ScheduleOp schedule,
                         ArrayRef<function_ref<void(Tile)>> stages) {
  Index tiles = b.index(schedule.getTiles());
  b.loop(tiles + (std::ssize(stages) - 1), [&](Index iteration) {
    for (int64_t lag = 0; lag < std::ssize(stages); ++lag) {
      Index position = iteration - lag;
      Value hasStarted = lag <= iteration;
      b.when(b.both(hasStarted, position < tiles),
             [&] { stages[lag](Tile(b, schedule, position)); });
    }
  });
}

static void copyRegion(Region &from, Region &to) {
  IRMapping mapping;
  from.cloneInto(&to, mapping);
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

namespace {

/// Each rank sends its partial results to the owners of the rows, which
/// complete the tree, and for an all-reduce pass the result to all.
class SumLowering {
public:
  SumLowering(ReduceOp op, ReduceForm form)
      : b(op), op(op), form(form),
        scatters(op.getCollective() == Collective::ReduceScatter),
        lhs(asMatrix(b, op.getInputs()[0], scatters)),
        out(asMatrix(b, op.getOut(), scatters)),
        extras(extrasAsMatrices(b, op, scatters)),
        partType(form == ReduceForm::RankSum ? getElementTypeOrSelf(lhs)
                                             : op.getInit().getType()) {}

  void run() {
    Index terms = form == ReduceForm::RankSum ? 1 : b.dim(lhs, 1);
    schedule =
        createSchedule(b, {.collective = scatters ? Collective::ReduceScatter
                                                  : Collective::AllReduce,
                           .comm = op.getComm(),
                           .shapedInput = op.getInputs()[0],
                           .input = lhs,
                           .outputRows = b.dim(out, 0),
                           .columns = b.dim(out, 1),
                           .partType = partType,
                           .resultType = getElementTypeOrSelf(out),
                           .terms = terms.get(b),
                           .order = op.getTree()});
    auto produce = [&](Tile tile) {
      form == ReduceForm::RankSum ? sendRows(tile) : sendSubtrees(tile);
    };
    auto complete = [&](Tile tile) { completeOwnRows(tile); };
    auto collect = [&](Tile tile) {
      tile.collect(getElementTypeOrSelf(out), out, nullptr);
    };
    if (scatters)
      emitPipeline(b, schedule, {produce, complete});
    else
      emitPipeline(b, schedule, {produce, complete, collect});
    op.erase();
  }

private:
  void sendSubtrees(Tile tile) {
    tile.receive(Route::Next, [&](Value seed) {
      auto send = [&](Route route, Value plan) {
        tile.send(route, getRowsType(partType, 3), [&](Value slot) {
          auto part = kernel::MatmulOp::create(
              b, lhs, op.getInputs()[1], slot, op.getInit(),
              form == ReduceForm::TransposedMatmul, op.usesTensorCores());
          part.getRowsMutable().assign(tile.rowTable());
          part.getFirstColumnMutable().assign(tile.column().get(b));
          if (!partType.isInteger()) {
            part.getPlanMutable().assign(plan);
            part.getSeedMutable().assign(seed);
          }
          copyRegion(op.getStep(), part.getStep());
          copyRegion(op.getCombine(), part.getCombine());
        });
      };
      // The cut leaf goes first: the next rank cannot start without it. A sum
      // of integers has no leaves.
      if (partType.isInteger())
        requireExactInt8Sum(b, b.dim(lhs, 1));
      else
        send(Route::Next, schedule.getHandover());
      send(Route::Owners, schedule.getOwn());
    });
  }

  /// A single term travels as it is, which halves the bytes of 16-bit types.
  void sendRows(Tile tile) {
    tile.send(Route::Owners, getRowsType(partType), [&](Value slot) {
      b.loop(b.dim(slot, 0), [&](Index position) {
        Index row = b.index(
            memref::LoadOp::create(b, tile.rowTable(), position.get(b)));
        Value source = subview(b, lhs, tile.window(row, 1));
        memref::CopyOp::create(
            b, source, subview(b, slot, {position, 1, 0, tile.columns()}));
      });
    });
  }

  void completeOwnRows(Tile tile) {
    tile.receive(Route::Owners, [&](Value parts) {
      if (scatters) {
        join(parts, tile.ownInShard(), subview(b, out, tile.ownInShard()));
        return;
      }
      tile.send(Route::All, getRowsType(getElementTypeOrSelf(out)),
                [&](Value slot) { join(parts, tile.ownInWhole(), slot); });
    });
  }

  void join(Value parts, const Window &window, Value destination) {
    Values windows = llvm::map_to_vector(extras, [&](Value extra) {
      return isColumn(extra) ? selectRows(b, extra, window.row, window.rows)
                             : subview(b, extra, window);
    });
    auto join = kernel::JoinOp::create(b, parts, schedule.getJoin(), windows,
                                       destination, /*schedule=*/nullptr);
    b.fill(join.getLoad(), partType, [&](ValueRange element) {
      if (form != ReduceForm::RankSum) {
        YieldOp::create(b, element.front());
        return;
      }
      IRMapping mapping;
      mapping.map(op.getStep().getArgument(0), element.front());
      mapping.map(op.getStep().getArgument(1),
                  arith::ConstantOp::create(b, op.getInitAttr()));
      for (Operation &inner : op.getStep().front())
        b.clone(inner, mapping);
    });
    copyRegion(op.getCombine(), join.getCombine());
    copyRegion(op.getFinish(), join.getFinish());
  }

  Emitter b;
  ReduceOp op;
  ReduceForm form;
  bool scatters;
  Value lhs, out;
  Values extras;
  Type partType;
  rt::ScheduleOp schedule;
};

} // namespace

//===----------------------------------------------------------------------===//
// Gathers
//===----------------------------------------------------------------------===//

/// The local matmul of the gathered rows, if nothing with effects comes first.
static ReduceOp findConsumer(AllGatherIntoOp gather) {
  Operation *next = gather->getNextNode();
  while (next &&
         (isMemoryEffectFree(next) || isa<memref::AllocOp, RequireOp>(next)))
    next = next->getNextNode();
  auto op = dyn_cast_or_null<ReduceOp>(next);
  if (!op || op.getComm() || op.getRows() || !classify(op) ||
      op.getInputs()[0] != gather.getOut() ||
      countUsesOfMemory(op, gather.getOut()) != 1)
    return nullptr;
  return op;
}

/// Clones the matmul `op` for the rows in `lhs`, which are the listed `rows`.
static void emitTileMatmul(Emitter &b, ReduceOp op, ReduceForm form, Value lhs,
                           Value rows) {
  constexpr unsigned m = 0, n = 1, k = 2;
  AffineMap loops = b.getMultiDimIdentityMap(3);
  SmallVector<AffineMap> maps{loops.getSubMap({m, k}),
                              form == ReduceForm::Matmul
                                  ? loops.getSubMap({k, n})
                                  : loops.getSubMap({n, k})};
  Values extras = op.getExtras();
  for (auto [index, extra] : llvm::enumerate(extras)) {
    AffineMap map = op.getMap(op.getInputs().size() + index);
    if (map == op.getOutMap()) {
      extra = asMatrix(b, extra);
      maps.push_back(loops.getSubMap({m, n}));
    } else {
      maps.push_back(loops.getSubMap({isColumn(op, index) ? m : n}));
    }
  }
  maps.push_back(loops.getSubMap({m, n}));
  Value out = asMatrix(b, op.getOut());
  auto matmul = ReduceOp::create(
      b, Type(), ValueRange{lhs, op.getInputs()[1]}, extras, out, rows,
      /*comm=*/Value(), b.getAffineMapArrayAttr(maps), op.getOrder(),
      op.getInitAttr(), /*collective=*/CollectiveAttr());
  for (auto [from, to] :
       llvm::zip_equal(op->getRegions(), matmul->getRegions()))
    copyRegion(from, to);
}

static void remarkOnFusion(AllGatherIntoOp gather, ReduceOp consumer) {
  if (consumer) {
    emitRemark(
        consumer.getLoc(),
        "fused with its all-gather: each tile is multiplied as it arrives");
    return;
  }
  for (Operation *user : gather.getOut().getUsers())
    if (auto matmul = dyn_cast<ReduceOp>(user);
        matmul && matmul.getInputs().size() == 2)
      emitRemark(matmul.getLoc(),
                 "not fused with the all-gather that it reads: ")
          << (matmul.getComm() ? "it has a collective of its own"
              : matmul.getInputs()[0] != gather.getOut() ||
                      countUsesOfMemory(matmul, gather.getOut()) != 1
                  ? "the gathered rows are not just its left operand"
              : !classify(matmul) ? "it is not a product of two matrices"
                                  : "another op comes between them");
}

static void lowerGather(AllGatherIntoOp gather) {
  ReduceOp consumer = findConsumer(gather);
  remarkOnFusion(gather, consumer);
  std::optional<ReduceForm> form = consumer ? classify(consumer) : std::nullopt;

  Value gathered = gather.getOut();
  auto allocation = gathered.getDefiningOp<memref::AllocOp>();
  bool isNeeded = !consumer || !allocation || gathered.getNumUses() > 2;
  Emitter b(consumer ? consumer : gather.getOperation());
  Type element = getElementTypeOrSelf(gathered);
  Value input = asMatrix(b, gather.getInput(), /*vectorIsColumn=*/true);
  Value whole =
      isNeeded ? asMatrix(b, gathered, /*vectorIsColumn=*/true) : nullptr;
  Value rowsOf = isNeeded ? whole : asMatrix(b, consumer.getOut());
  rt::ScheduleOp schedule =
      createSchedule(b, {.collective = Collective::AllGather,
                         .comm = gather.getComm(),
                         .shapedInput = gather.getInput(),
                         .input = input,
                         .outputRows = b.dim(rowsOf, 0),
                         .columns = b.dim(input, 1),
                         .partType = element,
                         .resultType = element});
  Index depth = b.dim(input, 1);
  Value staging;
  if (consumer)
    staging = memref::AllocOp::create(
        b,
        MemRefType::get({ShapedType::kDynamic, ShapedType::kDynamic}, element),
        ValueRange{schedule.getMaxRows(), depth.get(b)});

  auto produce = [&](Tile tile) {
    tile.send(Route::All, getRowsType(element), [&](Value slot) {
      memref::CopyOp::create(b, subview(b, input, tile.ownInShard()), slot);
    });
  };
  auto consume = [&](Tile tile) {
    tile.collect(element, whole, staging);
    if (!form)
      return;
    // Rows that are longer than a slot allows arrive in several tiles.
    b.when(tile.column() + tile.columns() == depth, [&] {
      Value lhs = subview(b, staging, {0, b.dim(tile.rowTable(), 0), 0, depth});
      emitTileMatmul(b, consumer, *form, lhs, tile.rowTable());
    });
  };
  emitPipeline(b, schedule, {produce, consume});

  gather.erase();
  if (consumer) {
    memref::DeallocOp::create(b, staging);
    consumer.erase();
  }
  if (!isNeeded)
    allocation.erase();
}

/// A result that the caller leaves out has no memory to be read back from.
static LogicalResult verifyOptionalResultsUnread(func::FuncOp function) {
  // A function with tiles was checked before, and guards its own views.
  WalkResult tiled = function.walk([](Operation *op) {
    return isa<rt::ScheduleOp, rt::ExchangeOp>(op) ? WalkResult::interrupt()
                                                   : WalkResult::advance();
  });
  if (tiled.wasInterrupted())
    return success();
  for (BlockArgument argument : function.getArguments()) {
    if (!function.getArgAttr(argument.getArgNumber(), attr::optional))
      continue;
    // An exchange takes scratch in its place.
    if (llvm::any_of(argument.getUsers(), [&](Operation *user) {
          auto exchange = dyn_cast<ExchangeOp>(user);
          return exchange && exchange.getOut() == argument;
        }))
      continue;
    Operation *fused = nullptr;
    for (Operation *user : argument.getUsers())
      if (auto gather = dyn_cast<AllGatherIntoOp>(user);
          gather && gather.getOut() == argument)
        fused = findConsumer(gather);
    for (Operation *user : argument.getUsers())
      if (user != fused && (hasEffect<MemoryEffects::Read>(user, argument) ||
                            isa<ViewLikeOpInterface>(user)))
        return user->emitOpError()
               << "reads a result that is marked " << attr::optional;
  }
  return success();
}

namespace {

struct Overlap : impl::OverlapPassBase<Overlap> {
  LogicalResult lower(Operation *op) {
    if (auto gather = dyn_cast<AllGatherIntoOp>(op)) {
      lowerGather(gather);
      return success();
    }
    auto sum = cast<ReduceOp>(op);
    std::optional<ReduceForm> form = classify(sum);
    if (!form)
      return op->emitOpError()
             << "cannot be lowered: its maps, " << sum.getMaps()
             << ", are neither a matrix product nor a sum over ranks";
    if (form == ReduceForm::RankSum && getAbiLeaf(sum.getTree()) != 1)
      return op->emitOpError() << "sums over ranks, so its leaf must be 1, not "
                               << getAbiLeaf(sum.getTree());
    if (*form != ReduceForm::RankSum)
      emitRemark(op->getLoc(), "fused with its sum over ranks: each tile "
                               "travels while the next is multiplied");
    SumLowering(sum, *form).run();
    return success();
  }

  void runOnOperation() override {
    for (auto op : getOperation().getOps<OrderedOpInterface>())
      if (!op.asDestinationStyle().hasPureBufferSemantics() &&
          (op.hasRowsByExpert() ||
           op.getResultOnRanks() != ResultOnRanks::FollowsOperands)) {
        op.emitOpError("is on tensors; run mc2-bufferize first");
        return signalPassFailure();
      }
    if (failed(verifyOptionalResultsUnread(getOperation())))
      return signalPassFailure();
    SmallVector<Operation *> collectives;
    getOperation().walk([&](Operation *op) {
      if (isa<AllGatherIntoOp>(op) ||
          (isa<ReduceOp>(op) && cast<ReduceOp>(op).getComm()))
        collectives.push_back(op);
    });
    for (Operation *op : collectives)
      if (failed(lower(op)))
        return signalPassFailure();
    overlapExchanges(getOperation());
  }
};

} // namespace
} // namespace mc2
