#include "compiler/backends/cpu/schedule/Schedules.h"

#include "abi/kernel_abi.h"
#include "dialects/mc2/ParameterNames.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "compiler/backends/cpu/schedule/Dialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "compiler/backends/cpu/schedule/Schedules.cpp.inc"

namespace mc2::cpu {

void CpuDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "compiler/backends/cpu/schedule/Schedules.cpp.inc"
      >();
}

namespace {

struct Bounded {
  StringRef name;
  int64_t value, least, most = int64_t{1} << 24;
};

} // namespace

static LogicalResult verifyBounds(function_ref<InFlightDiagnostic()> emitError,
                                  ArrayRef<Bounded> fields) {
  for (auto [name, value, least, most] : fields)
    if (value < least || value > most)
      return emitError() << name << " is " << value << ", but must be " << least
                         << " to " << most;
  return success();
}

// TableGen declares these parameters under the names that the IR shows.
// NOLINTBEGIN(readability-identifier-naming)
LogicalResult
MicroKernelAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        int64_t rows, int64_t vectors, int64_t unroll,
                        int64_t unroll_from_rows, int64_t prefetch_streams,
                        int64_t prefetch_window) {
  return verifyBounds(emitError, {{"rows", rows, 1, 16},
                                  {"vectors", vectors, 1, 16},
                                  {"unroll", unroll, 1, 32},
                                  {"unroll_from_rows", unroll_from_rows, 1},
                                  {"prefetch_streams", prefetch_streams, 0, 16},
                                  {"prefetch_window", prefetch_window, 0}});
}

LogicalResult MatmulScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, MicroKernelAttr,
    int64_t block_rows, int64_t widen_from_rows, int64_t panels_for_one_row) {
  return verifyBounds(emitError,
                      {{"block_rows", block_rows, 1},
                       {"widen_from_rows", widen_from_rows, 1},
                       {"panels_for_one_row", panels_for_one_row, 1, 16}});
}

LogicalResult BlockMatmulScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, int64_t rows,
    int64_t block_rows, int64_t panels_for_one_row, int64_t prefetch_bytes) {
  return verifyBounds(emitError,
                      {{"rows", rows, 1, 16},
                       {"block_rows", block_rows, 1},
                       {"panels_for_one_row", panels_for_one_row, 1, 16},
                       {"prefetch_bytes", prefetch_bytes, 0}});
}

LogicalResult
AttentionScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              MicroKernelAttr, int64_t block_rows,
                              int64_t unpacked_rows) {
  return verifyBounds(emitError, {{"block_rows", block_rows, 1},
                                  {"unpacked_rows", unpacked_rows, 0}});
}

LogicalResult
RowsScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         int64_t task_cost, int64_t run_columns) {
  return verifyBounds(emitError, {{"task_cost", task_cost, 1},
                                  {"run_columns", run_columns, 1}});
}
// NOLINTEND(readability-identifier-naming)

const Target *findCpuTarget(ModuleOp module, StringRef name) {
  const Target *target = findTarget(name);
  if (target && target->backend == "cpu")
    return target;
  module.emitError(target ? "the target '" + name.str() +
                                "' belongs to the back end '" +
                                std::string(target->backend) + "'"
                          : describeUnknownTarget(name));
  return nullptr;
}

/// Returns null after reporting an error.
template <typename Schedule, typename Op>
static Schedule requireSchedule(Op op) {
  Attribute given = op.getScheduleAttr();
  auto schedule = dyn_cast_or_null<Schedule>(given);
  if (!given)
    op.emitOpError("has no schedule; run mc2-cpu-schedule first");
  else if (!schedule)
    op.emitOpError() << "needs a #mc2cpu." << Schedule::getMnemonic()
                     << ", but has " << given;
  return schedule;
}

static LogicalResult verifyTile(Operation *op, MicroKernelAttr tile,
                                const Target &target) {
  int64_t columns = tile.getVectors() * target.vectors.lanes;
  if (MC2_COLUMN_ALIGN % columns == 0)
    return success();
  return op->emitOpError() << "has a tile of " << tile.getVectors()
                           << " vectors, which on " << StringRef(target.name)
                           << " is " << columns
                           << " columns, but that must divide "
                           << int{MC2_COLUMN_ALIGN};
}

/// `packedWidths` has the vectors of each packable argument's earlier tiles.
static LogicalResult verifyMatmul(kernel::MatmulOp op, const Target &target,
                                  DenseMap<Value, int64_t> &packedWidths) {
  auto schedule = requireSchedule<MatmulScheduleAttr>(op);
  if (!schedule || failed(verifyTile(op, schedule.getMicroKernel(), target)))
    return failure();
  int64_t vectors = schedule.getMicroKernel().getVectors();
  if (op.getScale() && vectors == 1)
    return op.emitOpError("has quantised weights, two columns of which may "
                          "share a byte, so its tile needs at least 2 vectors");
  if (!isPackable(op.getRhs()))
    return success();
  int64_t earlier =
      packedWidths.try_emplace(op.getRhs(), vectors).first->second;
  if (earlier != vectors)
    return op.emitOpError()
           << "has a tile of " << vectors
           << " vectors, but its weights are packed for an earlier one of "
           << earlier;
  return success();
}

LogicalResult verifySchedules(ModuleOp module, const Target &target) {
  DenseMap<Value, int64_t> packedWidths;
  bool areValid = true;
  module.walk([&](Operation *op) {
    if (auto matmul = dyn_cast<kernel::MatmulOp>(op)) {
      areValid &= succeeded(verifyMatmul(matmul, target, packedWidths));
    } else if (auto attention = dyn_cast<kernel::AttentionOp>(op)) {
      auto schedule = requireSchedule<AttentionScheduleAttr>(attention);
      areValid &= schedule &&
                  succeeded(verifyTile(op, schedule.getMicroKernel(), target));
    } else if (auto blocks = dyn_cast<kernel::BlockMatmulOp>(op)) {
      areValid &= requireSchedule<BlockMatmulScheduleAttr>(blocks) != nullptr;
    } else if (auto rows = dyn_cast<kernel::RowsOp>(op)) {
      areValid &= requireSchedule<RowsScheduleAttr>(rows) != nullptr;
    }
  });
  return success(areValid);
}

} // namespace mc2::cpu
