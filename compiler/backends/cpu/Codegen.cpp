#include "compiler/backends/common/Cache.h"
#include "compiler/backends/common/KernelCodegen.h"
#include "compiler/backends/cpu/Passes.h"
#include "compiler/backends/cpu/attention/Attention.h"
#include "compiler/backends/cpu/matmul/BlockMatmul.h"
#include "compiler/backends/cpu/matmul/Join.h"
#include "compiler/backends/cpu/matmul/Matmul.h"
#include "compiler/backends/cpu/matmul/Quantized.h"
#include "compiler/backends/cpu/rows/Rows.h"
#include "compiler/backends/cpu/sampler/Sampler.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"

using namespace mlir;

namespace mc2::cpu {

#define GEN_PASS_DEF_CPUCODEGENPASS
#include "compiler/backends/cpu/Passes.h.inc"

static bool generate(Operation *op, SymbolTable &symbols,
                     const Target &target) {
  CpuEmitter b(op, symbols, target.vectors);
  if (auto matmul = dyn_cast<kernel::MatmulOp>(op)) {
    auto schedule = cast<MatmulScheduleAttr>(matmul.getScheduleAttr());
    CpuEmitter tiled(op, symbols, target.vectors,
                     Tile::of(schedule.getMicroKernel(), target));
    emitMatmul(tiled, matmul, schedule);
  } else if (auto attention = dyn_cast<kernel::AttentionOp>(op)) {
    auto schedule = cast<AttentionScheduleAttr>(attention.getScheduleAttr());
    CpuEmitter tiled(op, symbols, target.vectors,
                     Tile::of(schedule.getMicroKernel(), target));
    emitAttention(tiled, attention, schedule);
  } else if (auto write = dyn_cast<kernel::WriteCacheOp>(op)) {
    emitWriteCache(b, write);
  } else if (auto blocks = dyn_cast<kernel::BlockMatmulOp>(op)) {
    emitBlockMatmul(b, blocks,
                    cast<BlockMatmulScheduleAttr>(blocks.getScheduleAttr()));
  } else if (auto rows = dyn_cast<kernel::RowsOp>(op)) {
    emitRows(b, rows, cast<RowsScheduleAttr>(rows.getScheduleAttr()));
  } else if (auto join = dyn_cast<kernel::JoinOp>(op)) {
    emitJoin(b, join);
  } else if (auto sample = dyn_cast<kernel::SampleOp>(op)) {
    emitSampler(b, sample);
  } else if (auto dequantize = dyn_cast<kernel::DequantizeOp>(op)) {
    emitDequantize(b, dequantize);
  } else if (auto copy = dyn_cast<kernel::CopyOp>(op)) {
    emitCopy(b, copy);
  } else {
    return false;
  }
  return true;
}

namespace {

struct CpuCodegen : impl::CpuCodegenPassBase<CpuCodegen> {
  using Base::Base;

  void runOnOperation() override {
    const Target *cpu = findCpuTarget(getOperation(), target);
    auto forCpu = [&](Operation *op, SymbolTable &symbols) {
      return generate(op, symbols, *cpu);
    };
    if (!cpu || failed(verifySchedules(getOperation(), *cpu)) ||
        failed(replaceKernels(getOperation(), "cpu", forCpu)))
      signalPassFailure();
  }
};

} // namespace

} // namespace mc2::cpu
