#include "compiler/Passes.h"
#include "compiler/builder/Emitter.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_PLANBUFFERSPASS
#include "compiler/Passes.h.inc"

namespace {

/// Memory that several buffers use, one after the other.
struct Slot {
  SmallVector<memref::AllocOp> buffers;
  /// The last op that uses any of them.
  Operation *lastUse;
};

} // namespace

/// Returns null if the buffer must keep its own memory.
static Operation *findLastUse(memref::AllocOp buffer) {
  Operation *last = buffer;
  SetVector<Value> views;
  views.insert(buffer);
  for (size_t next = 0; next < views.size(); ++next)
    for (Operation *user : views[next].getUsers()) {
      // The runtime goes on moving an exchange's rows in later ops.
      if (isa<memref::DeallocOp, rt::ExchangeOp,
              memref::ExtractAlignedPointerAsIndexOp>(user) ||
          user->hasTrait<OpTrait::IsTerminator>())
        return nullptr;
      if (isa<memref::DimOp>(user))
        continue;
      for (Value result : user->getResults())
        if (isa<MemRefType>(result.getType()))
          views.insert(result);
      Operation *outer = buffer->getBlock()->findAncestorOpInBlock(*user);
      if (last->isBeforeInBlock(outer))
        last = outer;
    }
  return last;
}

/// The slot is allocated where its first buffer was, so the sizes of all its
/// buffers must be known there.
static bool canJoin(memref::AllocOp buffer, const Slot &slot) {
  return slot.lastUse->isBeforeInBlock(buffer) &&
         llvm::all_of(buffer.getDynamicSizes(), [&](Value size) {
           Operation *source = size.getDefiningOp();
           return !source || source->getBlock() != buffer->getBlock() ||
                  source->isBeforeInBlock(slot.buffers.front());
         });
}

static Index countBytes(Emitter &b, memref::AllocOp buffer) {
  Type element = buffer.getType().getElementType();
  int64_t fixed =
      element.isIndex()
          ? sizeof(int64_t)
          : llvm::divideCeil(element.getIntOrFloatBitWidth(), CHAR_BIT);
  for (int64_t size : buffer.getType().getShape())
    fixed *= ShapedType::isStatic(size) ? size : 1;
  Index bytes = b.index(Index(fixed).get(b));
  for (Value size : buffer.getDynamicSizes())
    bytes = bytes * b.index(size);
  return bytes;
}

static void allocate(const Slot &slot) {
  Emitter b(slot.buffers.front());
  Index bytes = countBytes(b, slot.buffers.front());
  for (memref::AllocOp buffer : llvm::drop_begin(slot.buffers))
    bytes = max(bytes, countBytes(b, buffer));
  Value start = Index(0).get(b);
  Value memory = memref::AllocOp::create(
      b, MemRefType::get({ShapedType::kDynamic}, b.getI8Type()), bytes.get(b));
  for (memref::AllocOp buffer : slot.buffers) {
    Emitter own(buffer);
    buffer.replaceAllUsesWith(memref::ViewOp::create(own, buffer.getType(),
                                                     memory, start,
                                                     buffer.getDynamicSizes())
                                  .getResult());
    buffer.erase();
  }
}

static void plan(Block &block) {
  SmallVector<Slot> slots;
  for (auto buffer : block.getOps<memref::AllocOp>()) {
    Operation *lastUse = findLastUse(buffer);
    if (!lastUse || !buffer.getType().getLayout().isIdentity())
      continue;
    // A slot of the same shape does not have to grow.
    Slot *chosen = nullptr;
    for (Slot &slot : slots)
      if (memref::AllocOp latest = slot.buffers.back();
          canJoin(buffer, slot) &&
          (!chosen || (latest.getType() == buffer.getType() &&
                       latest.getDynamicSizes() == buffer.getDynamicSizes())))
        chosen = &slot;
    if (!chosen)
      chosen = &slots.emplace_back();
    chosen->buffers.push_back(buffer);
    chosen->lastUse = lastUse;
  }
  for (const Slot &slot : slots)
    if (slot.buffers.size() > 1)
      allocate(slot);
}

/// Otherwise a loop would need memory for all of its iterations.
static void releaseAtEnd(Block &block) {
  auto buffers = llvm::to_vector(block.getOps<memref::AllocOp>());
  // Scratch is a stack, so a buffer cannot go before those after it.
  Emitter b(block.getTerminator());
  while (!buffers.empty() && findLastUse(buffers.back()))
    memref::DeallocOp::create(b, buffers.pop_back_val());
}

namespace {

struct PlanBuffers : impl::PlanBuffersPassBase<PlanBuffers> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!function.getBody().hasOneBlock())
      return;
    plan(function.front());
    for (auto attempt : function.getOps<rt::AttemptOp>())
      plan(*attempt.getBody());
    function.walk([](Block *block) {
      if (!isa<scf::ForOp, scf::IfOp>(block->getParentOp()))
        return;
      plan(*block);
      releaseAtEnd(*block);
    });
  }
};

} // namespace
} // namespace mc2
