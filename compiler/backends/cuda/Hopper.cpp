#include "compiler/backends/cuda/Hopper.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace mc2::cuda {

static Value word(CudaEmitter &b, int64_t value) {
  return arith::ConstantIntOp::create(b, b.getI32Type(), value);
}

void Mbarrier::initialize(int64_t arrivals) const {
  NVVM::MBarrierInitOp::create(b, address.get(), word(b, arrivals), nullptr);
}

void Mbarrier::arrive() const {
  NVVM::MBarrierArriveOp::create(b, Type(), address.get(), nullptr);
}

void Mbarrier::arriveExpecting(int64_t bytes) const {
  NVVM::MBarrierArriveExpectTxOp::create(
      b, Type(), address.get(), word(b, bytes), NVVM::MemScopeKind::CTA,
      /*relaxed=*/false, nullptr);
}

void Mbarrier::wait(const Lanes &parity) const {
  Value phase = parity.first();
  b.repeat({}, [&](const Values &) {
    Value isOver = NVVM::MBarrierTryWaitOp::create(
        b, b.getI1Type(), address.get(), phase, nullptr);
    return Values{(!Lanes::of(b, 1, isOver)).first()};
  });
}

void publishMbarriers(CudaEmitter &b) { NVVM::FenceMbarrierInitOp::create(b); }

void acquireTensorMap(CudaEmitter &b, Value map) {
  constexpr int64_t mapBytes = 128;
  NVVM::FenceProxyAcquireOp::create(b, NVVM::MemScopeKind::SYS, map,
                                    word(b, mapBytes));
}

void copyBox(CudaEmitter &b, Value map, ArrayRef<Lanes> corner, Pointer to,
             const Mbarrier &done) {
  // A block is a cluster of its own, so its addresses are the cluster's too.
  Values operands{to.get(), map, done.address.get()};
  for (const Lanes &coordinate : corner)
    operands.push_back(coordinate.first());
  b.inlinePtx("cp.async.bulk.tensor.3d.shared::cluster.global.tile."
              "mbarrier::complete_tx::bytes [$0], [$1, {$3, $4, $5}], [$2];",
              "l,l,l,r,r,r,~{memory}", operands);
}

void releaseRegisters(CudaEmitter &b, unsigned kept) {
  NVVM::SetMaxRegisterOp::create(b, kept, NVVM::SetMaxRegisterAction::decrease);
}

void claimRegisters(CudaEmitter &b, unsigned count) {
  NVVM::SetMaxRegisterOp::create(b, count,
                                 NVVM::SetMaxRegisterAction::increase);
}

/// Returns "{$first, ...}".
static std::string listOperands(int64_t first, int64_t count) {
  auto name = [](int64_t place) { return "$" + std::to_string(place); };
  return "{" +
         llvm::join(llvm::map_to_vector(llvm::seq(first, first + count), name),
                    ", ") +
         "}";
}

/// Runs PTX that updates the lanes of `sums` in place. With n of those, they
/// are operands 0 to n - 1, and `inputs` are 2n and on. NVVM's own wait has no
/// operands, so LLVM could move a use of the sums before it.
static Values updateSums(CudaEmitter &b, StringRef text, const Values &sums,
                         ValueRange inputs) {
  Values operands;
  for (Value vector : sums)
    llvm::append_range(operands,
                       vector::ToElementsOp::create(b, vector).getResults());
  int64_t count = std::ssize(operands);
  SmallVector<std::string> constraints(count, "=f");
  for (int64_t place = 0; place < count; ++place)
    constraints.push_back(std::to_string(place));
  for (Value input : inputs) {
    operands.push_back(input);
    constraints.emplace_back(input.getType().isInteger(64) ? "l" : "r");
  }
  Value all = b.inlinePtx(
      text, llvm::join(constraints, ","), operands,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(count, b.getF32Type())));
  int64_t place = 0;
  return llvm::map_to_vector(sums, [&](Value vector) {
    auto next = [&](int64_t) {
      return Lanes::of(b, 1, LLVM::ExtractValueOp::create(b, all, place++));
    };
    return b
        .concatenate(
            llvm::map_to_vector(llvm::seq(Lanes(b, vector).size()), next))
        .get();
  });
}

static StringRef nameOf(Type element) {
  return element.isBF16() ? "bf16" : "f16";
}

Values startWgmma(CudaEmitter &b, Type element, const Values &sums,
                  ArrayRef<std::pair<Lanes, Lanes>> descriptors) {
  constexpr int64_t count = 64;
  std::string text = "wgmma.fence.sync.aligned;\n";
  Values inputs;
  for (const auto &[left, right] : descriptors) {
    size_t place = 2 * count + inputs.size();
    text += llvm::formatv("wgmma.mma_async.sync.aligned.m64n128k16.f32.{0}.{0} "
                          "{1}, ${2}, ${3}, 1, 1, 1, 0, 0;\n",
                          nameOf(element), listOperands(0, count), place,
                          place + 1);
    inputs.append({left.first(), right.first()});
  }
  return updateSums(b, text + "wgmma.commit_group.sync.aligned;", sums, inputs);
}

void awaitEarlierWgmma(CudaEmitter &b) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
}

Values awaitWgmma(CudaEmitter &b, const Values &sums) {
  return updateSums(b, "wgmma.wait_group.sync.aligned 0;", sums, {});
}

Lanes mma(CudaEmitter &b, Type element, const Lanes &left, const Lanes &right,
          const Lanes &sums) {
  std::string text = llvm::formatv(
      "mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {1}, {2}, {3}, {1};",
      nameOf(element), listOperands(0, 4), listOperands(8, 4),
      listOperands(12, 2));
  ValueRange words =
      vector::ToElementsOp::create(b, b.concatenate({left, right}).get())
          .getResults();
  return {b, updateSums(b, text, {sums.get()}, words).front()};
}

} // namespace mc2::cuda
