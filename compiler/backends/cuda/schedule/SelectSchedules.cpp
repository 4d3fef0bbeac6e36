#include "compiler/backends/common/KernelCodegen.h"
#include "compiler/backends/cuda/Passes.h"
#include "compiler/backends/cuda/schedule/Schedules.h"

using namespace mlir;

namespace mc2::cuda {

#define GEN_PASS_DEF_CUDASCHEDULEPASS
#include "compiler/backends/cuda/Passes.h.inc"

namespace {

struct CudaSchedule : impl::CudaSchedulePassBase<CudaSchedule> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    auto forTensorCores = TensorMatmulScheduleAttr::get(
        context, /*stages=*/5, /*band_rows=*/2048, /*tiled_from_rows=*/33,
        /*stream_rows=*/8, /*stream_columns=*/32, /*stream_terms=*/64,
        /*stream_blocks=*/2);
    getOperation().walk([&](kernel::MatmulOp op) {
      if (op.getTensorCores())
        offerScheduleTo(op, forTensorCores);
    });
    offerSchedule<kernel::MatmulOp>(
        getOperation(),
        MatmulScheduleAttr::get(
            context, /*tile_rows=*/128, /*tile_columns=*/128, /*tile_terms=*/8,
            /*thread_rows=*/8, /*thread_columns=*/8, /*resident_blocks=*/2,
            /*tiled_from_percent=*/50, /*stream_rows=*/8,
            /*stream_columns=*/4,
            /*stream_chunks=*/2, /*stream_lanes=*/8,
            /*stream_threads=*/256,
            /*stream_blocks=*/1, /*narrow_below_percent=*/60));
    offerSchedule<kernel::AttentionOp>(
        getOperation(),
        AttentionScheduleAttr::get(context, /*queries=*/8, /*threads=*/128));
    offerSchedule<kernel::RowsOp>(
        getOperation(),
        RowsScheduleAttr::get(context, /*thread_elements=*/4, /*threads=*/256));
  }
};

} // namespace

} // namespace mc2::cuda
