#include "compiler/backends/common/KernelCodegen.h"
#include "compiler/backends/cpu/Passes.h"
#include "compiler/backends/cpu/schedule/Schedules.h"

using namespace mlir;

namespace mc2::cpu {

#define GEN_PASS_DEF_CPUSCHEDULEPASS
#include "compiler/backends/cpu/Passes.h.inc"

namespace {

struct CpuSchedule : impl::CpuSchedulePassBase<CpuSchedule> {
  using Base::Base;

  void runOnOperation() override {
    const Target *cpu = findCpuTarget(getOperation(), target);
    if (!cpu)
      return signalPassFailure();
    const VectorUnit &unit = cpu->vectors;
    MLIRContext *context = &getContext();
    auto tile = MicroKernelAttr::get(
        context, unit.tileRows, unit.tileVectors, unit.unroll,
        /*unroll_from_rows=*/32, unit.prefetchStreams, unit.prefetchWindow);
    offerSchedule<kernel::MatmulOp>(
        getOperation(),
        MatmulScheduleAttr::get(context, tile, unit.blockRows,
                                /*widen_from_rows=*/48, unit.panelsForOneRow));
    offerSchedule<kernel::AttentionOp>(
        getOperation(),
        AttentionScheduleAttr::get(context, tile, /*block_rows=*/96,
                                   /*unpacked_rows=*/8));
    offerSchedule<kernel::BlockMatmulOp>(
        getOperation(),
        BlockMatmulScheduleAttr::get(context, unit.blockTileRows,
                                     /*block_rows=*/64, unit.panelsForOneRow,
                                     /*prefetch_bytes=*/2048));
    offerSchedule<kernel::RowsOp>(
        getOperation(), RowsScheduleAttr::get(context, /*task_cost=*/4096,
                                              /*run_columns=*/4096));
    if (failed(verifySchedules(getOperation(), *cpu)))
      signalPassFailure();
  }
};

} // namespace

} // namespace mc2::cpu
