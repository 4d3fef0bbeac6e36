#include "compiler/backends/cuda/schedule/Schedules.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "compiler/backends/cuda/schedule/Dialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "compiler/backends/cuda/schedule/Schedules.cpp.inc"

namespace mc2::cuda {

void CudaDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "compiler/backends/cuda/schedule/Schedules.cpp.inc"
      >();
}

namespace {

struct Size {
  StringRef name;
  int64_t value, least, most;
};

} // namespace

static LogicalResult verifySizes(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<Size> sizes) {
  for (auto [name, value, least, most] : sizes)
    if (value < least || value > most || !llvm::isPowerOf2_64(value))
      return emitError() << name << " is " << value
                         << ", but must be a power of two from " << least
                         << " to " << most;
  return success();
}

static LogicalResult verifyRanges(function_ref<InFlightDiagnostic()> emitError,
                                  ArrayRef<Size> sizes) {
  for (auto [name, value, least, most] : sizes)
    if (value < least || value > most)
      return emitError() << name << " is " << value << ", but must be " << least
                         << " to " << most;
  return success();
}

static LogicalResult
verifyResidents(function_ref<InFlightDiagnostic()> emitError, StringRef name,
                int64_t blocks, int64_t threads) {
  if (blocks < 1 || blocks > 16 || threads * blocks > 1024)
    return emitError() << name << " is " << blocks << " for blocks of "
                       << threads
                       << " threads, but must be 1 to 16, with at most 1024 "
                          "threads in all";
  return success();
}

// TableGen declares these parameters under the names that the IR shows.
// NOLINTBEGIN(readability-identifier-naming)
LogicalResult MatmulScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, int64_t tile_rows,
    int64_t tile_columns, int64_t tile_terms, int64_t thread_rows,
    int64_t thread_columns, int64_t resident_blocks, int64_t tiled_from_percent,
    int64_t stream_rows, int64_t stream_columns, int64_t stream_chunks,
    int64_t stream_lanes, int64_t stream_threads, int64_t stream_blocks,
    int64_t narrow_below_percent) {
  // A warp is 4 x 8 threads of the tile.
  if (failed(verifySizes(
          emitError, {{"thread_rows", thread_rows, 4, 16},
                      {"thread_columns", thread_columns, 4, 16},
                      {"tile_rows", tile_rows, 4 * thread_rows, 256},
                      {"tile_columns", tile_columns, 8 * thread_columns, 256},
                      {"tile_terms", tile_terms, 8, 32},
                      {"stream_rows", stream_rows, 1, 16},
                      {"stream_columns", stream_columns, 1, 8},
                      {"stream_chunks", stream_chunks, 1, 16},
                      {"stream_lanes", stream_lanes, 1, 32},
                      {"stream_threads", stream_threads, 32, 1024}})) ||
      failed(verifyResidents(emitError, "stream_blocks", stream_blocks,
                             stream_threads)))
    return failure();
  int64_t threads = tile_rows / thread_rows * (tile_columns / thread_columns);
  if (failed(verifyResidents(emitError, "resident_blocks", resident_blocks,
                             threads)))
    return failure();
  return verifyRanges(
      emitError, {{"tiled_from_percent", tiled_from_percent, 0, 1 << 24},
                  {"narrow_below_percent", narrow_below_percent, 0, 1 << 24}});
}

LogicalResult TensorMatmulScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, int64_t stages,
    int64_t band_rows, int64_t tiled_from_rows, int64_t stream_rows,
    int64_t stream_columns, int64_t stream_terms, int64_t stream_blocks) {
  if (failed(verifySizes(emitError, {{"band_rows", band_rows, 128, 1 << 24},
                                     {"stream_rows", stream_rows, 8, 32},
                                     {"stream_columns", stream_columns, 16, 64},
                                     {"stream_terms", stream_terms, 64, 256}})))
    return failure();
  return verifyRanges(emitError,
                      {{"stages", stages, 2, 5},
                       {"tiled_from_rows", tiled_from_rows, 0, 1 << 24},
                       {"stream_blocks", stream_blocks, 1, 4}});
}

LogicalResult
AttentionScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              int64_t queries, int64_t threads) {
  return verifySizes(
      emitError, {{"queries", queries, 1, 16}, {"threads", threads, 32, 256}});
}

LogicalResult
RowsScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         int64_t thread_elements, int64_t threads) {
  return verifySizes(emitError,
                     {{"thread_elements", thread_elements, 1, 1 << 20},
                      {"threads", threads, 32, 1024}});
}
// NOLINTEND(readability-identifier-naming)

} // namespace mc2::cuda
