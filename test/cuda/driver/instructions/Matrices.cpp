// The instructions of the tensor cores, and the others that a whole warpgroup
// runs. Each warp computes its own 16 rows of a wgmma.
#include "test/cuda/driver/Fault.h"
#include "test/cuda/driver/instructions/Instructions.h"
#include "test/cuda/driver/instructions/Lanewise.h"
#include "test/cuda/driver/machine/AddressSpaces.h"
#include "test/cuda/driver/machine/TensorCore.h"
#include "test/cuda/driver/machine/TensorMap.h"
#include "test/cuda/driver/machine/Warpgroups.h"

namespace standin {
namespace {

void requireWholeWarp(Mask mask) {
  if (mask != allLanes)
    fail(Result::LaunchFailed, "only some lanes of the warp take part");
}

/// Emits an instruction that waits for all lanes of its warp.
Instruction &emitAligned(Builder &builder, Handler run,
                         std::vector<Register> sources = {}) {
  sources.push_back(builder.constant(allLanes, 4));
  Instruction &instruction = builder.emit(run, {}, sources);
  instruction.flow = Flow::Converge;
  return instruction;
}

/// Appends a vector operand's `count` registers to `list`.
void appendFragment(Builder &builder, const Operand &operand, size_t count,
                    bool isResult, std::vector<Register> &list) {
  if (operand.kind != Operand::List || operand.items.size() != count)
    builder.refuse(fmt::format("expected a vector of {} registers", count));
  for (const Operand &item : operand.items)
    list.push_back(isResult ? builder.result(item, 4)
                            : builder.source(item, 4));
}

/// Calls `visit` with each accumulator's register and its place in `sums`. Four
/// lanes share a row, and each has two adjacent columns of every eight.
template <typename Visit>
void forEachAccumulator(Warp &warp, std::span<const Register> fragment,
                        std::span<Sums> sums, Visit visit) {
  for (unsigned i = 0; i < fragment.size(); ++i) {
    float *lanes = warp.lanes<float>(fragment[i]);
    for (unsigned lane = 0; lane < warpSize; ++lane)
      visit(lanes[lane],
            sums[i / 4 * 8 + lane % 4 * 2 + i % 2][i / 2 % 2 * 8 + lane / 4]);
  }
}

template <size_t Columns>
void accumulate(Warp &warp, Format format, const Rows &a,
                const std::array<Factors, Columns> &b,
                std::span<const Register> c, std::span<const Register> d) {
  std::array<Sums, Columns> sums;
  forEachAccumulator(warp, c, sums,
                     [](float &held, float &sum) { sum = held; });
  multiplyAdd(format, a, b, sums);
  forEachAccumulator(warp, d, sums,
                     [](float &held, float &sum) { held = sum; });
}

/// The list has the registers of D, A, B and C.
template <Format Kind>
void mma(Warp &warp, const Instruction &instruction, Mask mask) {
  requireWholeWarp(mask);
  std::span<const Register> list = warp.kernel->lists[instruction.list];
  Rows a;
  std::array<Factors, 8> b;
  for (size_t lane = 0; lane < warpSize; ++lane) {
    auto unpack = [&](Register pair, Factors &factors, size_t half) {
      std::memcpy(&factors[half * 8 + lane % 4 * 2],
                  &warp.lanes<uint32_t>(pair)[lane], 4);
    };
    for (size_t i = 0; i < 4; ++i)
      unpack(list[4 + i], a[i % 2 * 8 + lane / 4], i / 2);
    for (size_t i = 0; i < 2; ++i)
      unpack(list[8 + i], b[lane / 4], i);
  }
  accumulate(warp, Kind, a, b, list.last(4), list.first(4));
}

void decodeMma(Builder &builder, Handler run) {
  builder.requireHopper();
  std::span<const Operand> operands = builder.operands(4);
  std::vector<Register> list;
  for (size_t i = 0; i < 4; ++i)
    appendFragment(builder, operands[i], i == 2 ? 2 : 4, i == 0, list);
  emitAligned(builder, run).list = builder.addList(std::move(list));
}

/// The layout in shared memory of a matrix whose K is contiguous.
class Descriptor {
public:
  explicit Descriptor(uint64_t bits)
      : start(field(bits, 0)), leadingOffset(field(bits, 16)),
        strideOffset(field(bits, 32)), isSwizzled(bits >> 62 == 1) {
    if (bits & ~uint64_t(0x40003FFF3FFF3FFF))
      fail(Result::NotSupported,
           "the descriptor {:#x} has a reserved bit, a base offset, or a "
           "swizzle of 32 or 64 bytes",
           bits);
    if (isSwizzled && (start % 1024 > 128 - 32 || strideOffset % 1024))
      fail(Result::MisalignedAddress,
           "the rows of the descriptor {:#x} are not those of a swizzle", bits);
  }

  /// The address of the first or the second eight elements of a row.
  uint64_t chunk(uint64_t row, uint64_t half) const {
    uint64_t group = start + row / 8 * strideOffset;
    return isSwizzled ? swizzle(group + row % 8 * 128 + half * chunkBytes)
                      : group + row % 8 * chunkBytes + half * leadingOffset;
  }

private:
  static uint64_t field(uint64_t bits, unsigned shift) {
    return (bits >> shift & 0x3FFF) << 4;
  }

  uint64_t start, leadingOffset, strideOffset;
  bool isSwizzled;
};

uint64_t uniformValue(Warp &warp, Register source) {
  const uint64_t *lanes = warp.lanes<uint64_t>(source);
  if (std::count(lanes, lanes + warpSize, lanes[0]) != warpSize)
    fail(Result::LaunchFailed, "the lanes have different descriptors");
  return lanes[0];
}

void followWarpgroup(Warp &warp, Mask mask, const Warpgroups::Step &step) {
  requireWholeWarp(mask);
  warp.warpgroups->follow(warp.number(), step);
}

/// The operands are the descriptors and scale-d. The list has the accumulators.
template <Format Kind>
void wgmma(Warp &warp, const Instruction &instruction, Mask mask) {
  std::array descriptors = {uniformValue(warp, instruction.operands[0]),
                            uniformValue(warp, instruction.operands[1])};
  followWarpgroup(warp, mask, {instruction.line, descriptors});
  if (warp.predicate(instruction.operands[2]) != allLanes)
    fail(Result::NotSupported, "only a scale-d that is true is simulated");
  uint32_t count = warp.warpgroups->startWgmma(warp.number());
  Clock known = warp.memory->races.knownToAllLanes(warp.number());
  auto read = [&](Descriptor descriptor, std::span<Factors> rows) {
    for (size_t row = 0; row < rows.size(); ++row)
      for (size_t half = 0; half < 2; ++half)
        std::memcpy(&rows[row][half * 8],
                    warp.memory->readByWgmma(warp.number(), count, known,
                                             descriptor.chunk(row, half)),
                    chunkBytes);
  };
  // The manual does not say which warp reads which rows, so each reads them
  // all.
  std::array<Factors, 64> a;
  std::array<Factors, 128> b;
  read(Descriptor(descriptors[0]), a);
  read(Descriptor(descriptors[1]), b);
  Rows own;
  std::copy_n(&a[warp.number() % warpsPerGroup * own.size()], own.size(),
              own.begin());
  const std::vector<Register> &list = warp.kernel->lists[instruction.list];
  accumulate(warp, Kind, own, b, list, list);
}

uint64_t numberOf(Builder &builder, const Operand &operand) {
  if (operand.kind != Operand::Number)
    builder.refuse("expected a number");
  return operand.value;
}

void decodeWgmma(Builder &builder, Handler run) {
  std::span<const Operand> operands = builder.operands(8);
  if (numberOf(builder, operands[4]) != 1 ||
      numberOf(builder, operands[5]) != 1 || numberOf(builder, operands[6]) ||
      numberOf(builder, operands[7]))
    builder.refuse("negated and transposed operands are not simulated");
  std::vector<Register> list;
  appendFragment(builder, operands[0], 64, true, list);
  emitAligned(builder, run,
              {builder.source(operands[1], 8), builder.source(operands[2], 8),
               builder.source(operands[3], 0)})
      .list = builder.addList(std::move(list));
}

template <void (Warpgroups::*Method)(unsigned)>
void tellWarpgroups(Warp &warp, const Instruction &instruction, Mask mask) {
  followWarpgroup(warp, mask, {instruction.line});
  (warp.warpgroups->*Method)(warp.number());
}

void waitForWgmmas(Warp &warp, const Instruction &instruction, Mask mask) {
  followWarpgroup(warp, mask, {instruction.line});
  uint32_t count = warp.warpgroups->wait(warp.number(), instruction.immediate);
  for (unsigned lane = 0; lane < warpSize; ++lane)
    warp.memory->races.clockOf(warp.firstThread + lane).wgmmas[warp.number()] =
        count;
}

void releaseRegisters(Warp &warp, const Instruction &instruction, Mask) {
  warp.warpgroups->releaseRegisters(warp.number(), instruction.immediate);
  warp.hasSignalled = true;
}

void takeRegisters(Warp &warp, const Instruction &instruction, Mask mask) {
  if (warp.warpgroups->tryToTakeRegisters(warp.number(), instruction.immediate))
    return;
  warp.stalledLanes = mask;
  warp.stallReason = "the block has too few free registers";
}

void decodeRegisterCount(Builder &builder, Handler run) {
  uint64_t count = numberOf(builder, builder.operands(1)[0]);
  if (count < 24 || count > 256 || count % 8)
    builder.refuse("the count must be a multiple of 8 from 24 to 256");
  if (!builder.kernel.threadRegisters)
    builder.refuse("the kernel needs .maxnreg, or .minnctapersm and a limit on "
                   "its threads");
  emitAligned(builder,
              [](Warp &warp, const Instruction &instruction, Mask mask) {
                followWarpgroup(warp, mask, {instruction.line});
              });
  Instruction &change = builder.emit(run, {}, {});
  change.flow = Flow::Wait;
  change.immediate = count;
}

bool decodeForWarpgroup(Builder &builder) {
  if (builder.takeWhole(
          "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16")) {
    decodeWgmma(builder, wgmma<Format::BrainFloat>);
  } else if (builder.takeWhole(
                 "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16")) {
    decodeWgmma(builder, wgmma<Format::Half>);
  } else if (builder.takeWhole("wgmma.fence.sync.aligned")) {
    builder.operands(0);
    emitAligned(builder, tellWarpgroups<&Warpgroups::fence>);
  } else if (builder.takeWhole("wgmma.commit_group.sync.aligned")) {
    builder.operands(0);
    emitAligned(builder, tellWarpgroups<&Warpgroups::commit>);
  } else if (builder.takeWhole("wgmma.wait_group.sync.aligned")) {
    uint64_t pending = numberOf(builder, builder.operands(1)[0]);
    emitAligned(builder, waitForWgmmas).immediate = pending;
  } else if (builder.takeWhole("setmaxnreg.inc.sync.aligned.u32")) {
    decodeRegisterCount(builder, takeRegisters);
  } else if (builder.takeWhole("setmaxnreg.dec.sync.aligned.u32")) {
    decodeRegisterCount(builder, releaseRegisters);
  } else {
    return false;
  }
  builder.useAsyncFeature();
  return true;
}

} // namespace

bool decodeMatrix(Builder &builder) {
  if (builder.takeWhole("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"))
    decodeMma(builder, mma<Format::BrainFloat>);
  else if (builder.takeWhole(
               "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"))
    decodeMma(builder, mma<Format::Half>);
  else
    return decodeForWarpgroup(builder);
  return true;
}

} // namespace standin
