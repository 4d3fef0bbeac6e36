#include "compiler/backends/cuda/CudaEmitter.h"

#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace mc2::cuda {

void CudaEmitter::launch(const Grid &grid, function_ref<void()> body) {
  Values sizes{grid.blocks.get(*this), grid.threads.get(*this),
               Index(1).get(*this)};
  Value sharedBytes = createOrFold<arith::IndexCastOp>(
      getI32Type(), grid.sharedBytes.get(*this));
  auto op = gpu::LaunchOp::create(*this, sizes[0], sizes[2], sizes[2], sizes[1],
                                  sizes[2], sizes[2], sharedBytes);
  op->setAttr(kernelNameAttr, getStringAttr(grid.name));
  op->setAttr("nvvm.maxntid",
              getDenseI32ArrayAttr(static_cast<int32_t>(grid.mostThreads)));
  op->setAttr("nvvm.minctasm",
              getI32IntegerAttr(static_cast<int32_t>(grid.residentBlocks)));
  if (grid.needsHopper)
    op->setAttr(hopperAttr, getUnitAttr());
  InsertionGuard guard(*this);
  kernel = &op.getBody().front();
  setInsertionPointToStart(kernel);
  body();
  gpu::TerminatorOp::create(*this);
  kernel = nullptr;
}

Index CudaEmitter::fullGrid(Index threads) {
  constexpr int64_t residentThreads = 2048, residentBlocks = 32;
  return multiprocessors() *
         min(residentThreads / materialize(threads), residentBlocks);
}

void CudaEmitter::launchThreads(StringRef name, Index wanted,
                                function_ref<void(Index, Index)> body) {
  constexpr int64_t size = 256;
  // Several waves of blocks even out the multiprocessors' loads.
  Index blocks = min(ceilDiv(wanted, size), 8 * fullGrid(size));
  launch({name, blocks, size, size},
         [&] { body(block() * size + thread(), blocks * size); });
}

void CudaEmitter::launchForEach(StringRef name, Index count,
                                function_ref<void(Index)> body) {
  launchThreads(name, count, [&](Index thread, Index threads) {
    loop(thread, count, threads, body);
  });
}

void CudaEmitter::launchForEach(StringRef name, Index rows, Index columns,
                                function_ref<void(Index, Index)> body) {
  launchForEach(name, rows * columns, [&](Index element) {
    body(element / columns, element % columns);
  });
}

Strided CudaEmitter::upload(Value table) {
  return inspect(rt::UploadOp::create(*this, table.getType(), table));
}

Index CudaEmitter::thread() {
  return index(gpu::ThreadIdOp::create(*this, gpu::Dimension::x));
}
Index CudaEmitter::threads() {
  return index(gpu::BlockDimOp::create(*this, gpu::Dimension::x));
}
Index CudaEmitter::block() {
  return index(gpu::BlockIdOp::create(*this, gpu::Dimension::x));
}
Index CudaEmitter::blocks() {
  return index(gpu::GridDimOp::create(*this, gpu::Dimension::x));
}

Values CudaEmitter::repeat(ValueRange initial,
                           function_ref<Values(Values)> body) {
  auto op = scf::WhileOp::create(*this, initial.getTypes(), initial);
  fill(op.getBefore(), initial.getTypes(), [&](ValueRange earlier) {
    Values next = body(earlier);
    Value goesOn = next.pop_back_val();
    scf::ConditionOp::create(*this, goesOn, next);
  });
  fill(op.getAfter(), initial.getTypes(),
       [&](ValueRange next) { scf::YieldOp::create(*this, next); });
  return op.getResults();
}

void CudaEmitter::barrier() { gpu::BarrierOp::create(*this); }

void CudaEmitter::warpBarrier() {
  Value allLanes = LLVM::ConstantOp::create(*this, getI32Type(), -1);
  LLVM::CallIntrinsicOp::create(*this, getStringAttr("llvm.nvvm.bar.warp.sync"),
                                allLanes);
}

Pointer CudaEmitter::sharedMemory(Type element) {
  constexpr unsigned sharedSpace = 3;
  Value bytes = gpu::DynamicSharedMemoryOp::create(
      *this, MemRefType::get(
                 {ShapedType::kDynamic}, getI8Type(), AffineMap(),
                 getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup)));
  Value address = arith::IndexCastOp::create(
      *this, getI64Type(),
      memref::ExtractAlignedPointerAsIndexOp::create(*this, bytes));
  return pointer(
      LLVM::IntToPtrOp::create(
          *this, getType<LLVM::LLVMPointerType>(sharedSpace), address),
      element);
}

Pointer CudaEmitter::localMemory(Type element, int64_t count) {
  // Anywhere but at the kernel's start, it would grow the stack in each
  // iteration.
  InsertionGuard guard(*this);
  setInsertionPointToStart(kernel);
  Value size = LLVM::ConstantOp::create(*this, getI64Type(), count);
  return pointer(LLVM::AllocaOp::create(*this, getPointerType(), element, size,
                                        widestAccess),
                 element);
}

Lanes CudaEmitter::fromLane(const Lanes &value, Index lane) {
  if (value.getElementType().getIntOrFloatBitWidth() == 64) {
    Lanes low = fromLane(value.toUnsigned(32), lane).toUnsigned(64);
    return fromLane((value >> 32).toUnsigned(32), lane).toUnsigned(64) << 32 |
           low;
  }
  Values operands{
      value.first(),
      createOrFold<arith::IndexCastOp>(getI32Type(), lane.get(*this)),
      arith::ConstantIntOp::create(*this, getI32Type(), warpSize)};
  auto shuffle = gpu::ShuffleOp::create(*this, operands[0], operands[1],
                                        operands[2], gpu::ShuffleMode::IDX);
  return Lanes::of(*this, 1, shuffle.getShuffleResult());
}

Lanes CudaEmitter::reduceWarp(Lanes value,
                              function_ref<Lanes(Lanes, Lanes)> combine) {
  for (int64_t half = warpSize / 2; half > 0; half /= 2)
    value = combine(value, fromLane(value, (thread() + half) % warpSize));
  return fromLane(value, 0);
}

Lanes CudaEmitter::load(Pointer address, int64_t lanes, bool isReadOnly) {
  auto op = address.load(lanes).getDefiningOp<LLVM::LoadOp>();
  op.setAlignment(std::min(lanes * address.getElementBytes(), widestAccess));
  op.setInvariant(isReadOnly);
  return {*this, op};
}

Lanes CudaEmitter::loadAligned(Pointer address, int64_t lanes) {
  return load(address, lanes, /*isReadOnly=*/false);
}

Lanes CudaEmitter::loadReadOnly(Pointer address, int64_t lanes) {
  return load(address, lanes, /*isReadOnly=*/true);
}

Value CudaEmitter::inlinePtx(StringRef text, StringRef constraints,
                             ValueRange operands, Type result) {
  return LLVM::InlineAsmOp::create(*this, result, operands, text, constraints,
                                   /*has_side_effects=*/true,
                                   /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, nullptr, nullptr)
      .getRes();
}

void CudaEmitter::storeAligned(Pointer address, const Lanes &vector) {
  LLVM::StoreOp::create(
      *this, vector.get(), address.get(),
      std::min(vector.size() * address.getElementBytes(), widestAccess));
}

Lanes CudaEmitter::concatenate(ArrayRef<Lanes> parts) {
  if (parts.size() == 1)
    return parts.front();
  Lanes left = concatenate(parts.take_front(parts.size() / 2));
  Lanes right = concatenate(parts.drop_front(parts.size() / 2));
  return {*this, vector::ShuffleOp::create(
                     *this, left.get(), right.get(),
                     llvm::to_vector(llvm::seq(left.size() + right.size())))};
}

Lanes CudaEmitter::slice(const Lanes &vector, int64_t first, int64_t count) {
  return {*this, createOrFold<vector::ShuffleOp>(
                     vector.get(), vector.get(),
                     llvm::to_vector(llvm::seq(first, first + count)))};
}

Lanes CudaEmitter::constant(int64_t lanes, double value) {
  return {*this, splat(lanes, getF32FloatAttr(static_cast<float>(value)))};
}

} // namespace mc2::cuda
