// The instructions that create mbarriers, arrive at them and wait for them.
#include "test/cuda/driver/machine/Mbarriers.h"
#include "test/cuda/driver/Fault.h"
#include "test/cuda/driver/instructions/Instructions.h"
#include "test/cuda/driver/instructions/Lanewise.h"
#include "test/cuda/driver/machine/AddressSpaces.h"

namespace standin {
namespace {

/// An mbarrier's bytes hold this, so that a write over them is noticed.
constexpr uint64_t tag = 0x726569727261626D;

template <Access Kind>
uint64_t &bytesOf(Warp &warp, const Instruction &instruction, unsigned lane,
                  const uint64_t *addresses) {
  Pointers pointers;
  warp.memory->resolve<Kind, 8>(warp, instruction, Mask(1) << lane, addresses,
                                pointers);
  return *reinterpret_cast<uint64_t *>(pointers[lane]);
}

void initialize(Warp &warp, const Instruction &instruction, Mask mask) {
  const uint64_t *addresses = warp.lanes<uint64_t>(instruction.operands[0]);
  warp.forEachLane(mask, [&](unsigned lane) {
    bytesOf<Access::Write>(warp, instruction, lane, addresses) = tag;
    warp.mbarriers->create(addresses[lane],
                           warp.lanes<uint32_t>(instruction.operands[1])[lane],
                           warp.firstThread + lane);
  });
}

void arrive(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.forEachLane(mask, [&](unsigned lane) {
    Mbarrier &mbarrier =
        mbarrierAt(warp, instruction, instruction.operands[0], lane);
    mbarrier.arrive(warp.lanes<uint32_t>(instruction.operands[1])[lane],
                    warp.memory->races.release(warp.firstThread + lane));
  });
  warp.hasSignalled = true;
}

/// A wait that cannot succeed times out once, so that the loop around it is
/// tested. When the thread comes back, it stalls.
void tryWait(Warp &warp, const Instruction &instruction, Mask mask) {
  Mask &result = warp.predicate(instruction.operands[0]);
  warp.forEachLane(mask, [&](unsigned lane) {
    unsigned thread = warp.firstThread + lane;
    Mask bit = Mask(1) << lane;
    Mbarrier &mbarrier =
        mbarrierAt(warp, instruction, instruction.operands[1], lane);
    if (mbarrier.tryWait(warp.lanes<uint32_t>(instruction.operands[2])[lane],
                         warp.memory->races.clockOf(thread))) {
      warp.mbarriers->timedOut.erase({&instruction, thread});
      result |= bit;
    } else if (warp.mbarriers->timedOut.insert({&instruction, thread}).second) {
      result &= ~bit;
    } else {
      if (!warp.stalledLanes)
        warp.stallReason = mbarrier.describe();
      warp.stalledLanes |= bit;
    }
  });
}

} // namespace

Mbarrier &mbarrierAt(Warp &warp, const Instruction &instruction,
                     Register address, unsigned lane) {
  const uint64_t *addresses = warp.lanes<uint64_t>(address);
  // As a read, this must be ordered after the mbarrier.init.
  uint64_t bytes = bytesOf<Access::Read>(warp, instruction, lane, addresses);
  Mbarrier *mbarrier = warp.mbarriers->find(addresses[lane]);
  if (!mbarrier || bytes != tag)
    fail(Result::LaunchFailed, "there is no mbarrier at {:#x}",
         addresses[lane]);
  return *mbarrier;
}

bool decodeMbarrier(Builder &builder) {
  if (builder.name() != "mbarrier")
    return false;
  builder.useAsyncFeature();
  if (builder.takeOneOf({"shared", "shared::cta"}).empty() ||
      !builder.take("b64"))
    builder.refuse();
  auto emit = [&](Handler run, const std::vector<Register> &results,
                  const Operand &address, Register number) -> Instruction & {
    Instruction &instruction =
        builder.emit(run, results, {emitAddress(builder, address), number});
    instruction.space = Space::Shared;
    return instruction;
  };

  std::span<const Operand> operands = builder.operands();
  if (builder.take("init")) {
    builder.operands(2);
    emit(initialize, {}, operands[0], builder.source(operands[1], 4));
  } else if (builder.take("arrive")) {
    // These are the defaults.
    if (builder.take("release") != builder.take("cta"))
      builder.refuse();
    bool expectsBytes = builder.take("expect_tx");
    // No instruction here takes the state that an arrival returns.
    builder.result(builder.operands(2 + expectsBytes)[0], 8);
    emit(arrive, {}, operands[1],
         expectsBytes ? builder.source(operands[2], 4)
                      : builder.constant(0, 4));
  } else if (builder.take("try_wait") && builder.take("parity")) {
    if (builder.take("acquire") != builder.take("cta"))
      builder.refuse();
    // A fourth operand is a hint of how long to wait.
    builder.source(builder.operands(operands.size() == 4 ? 4 : 3).back(), 4);
    emit(tryWait, {builder.result(operands[0], 0)}, operands[1],
         builder.source(operands[2], 4))
        .flow = Flow::Wait;
  } else {
    builder.refuse();
  }
  return true;
}

} // namespace standin
