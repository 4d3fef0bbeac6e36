#include "test/cuda/driver/ptx/Registers.h"

namespace standin {
namespace {

struct Lifetime {
  int64_t first = -1, last = -1;
  /// Whether straight-line code writes the register and then has all its uses.
  bool isShort = false;
};

/// Calls `visit` with each register, and whether it is wholly overwritten.
template <typename Visit>
void forEachRegister(Instruction &instruction, std::vector<Register> &list,
                     Visit visit) {
  for (Register &operand : list)
    visit(operand, false);
  if (instruction.isGuarded)
    visit(instruction.guard, false);
  for (unsigned i = instruction.operandCount; i-- > 0;)
    visit(instruction.operands[i],
          i < instruction.resultCount && !instruction.isGuarded);
}

std::vector<Lifetime> findLifetimes(Kernel &kernel, size_t registers) {
  std::vector<bool> isTarget(kernel.code.size());
  for (const Instruction &instruction : kernel.code)
    if (instruction.flow == Flow::Branch)
      isTarget[instruction.immediate] = true;
  for (const std::vector<uint32_t> &table : kernel.branchTables)
    for (uint32_t target : table)
      isTarget[target] = true;

  std::vector<Lifetime> lifetimes(registers);
  int64_t lastTarget = 0;
  for (int64_t pc = 0; pc < std::ssize(kernel.code); ++pc) {
    if (isTarget[pc])
      lastTarget = pc;
    Instruction &instruction = kernel.code[pc];
    forEachRegister(instruction, kernel.lists[instruction.list],
                    [&](Register number, bool isOverwritten) {
                      Lifetime &lifetime = lifetimes[number];
                      if (lifetime.first < 0)
                        lifetime = {pc, pc, isOverwritten};
                      lifetime.last = pc;
                      lifetime.isShort &= lifetime.first >= lastTarget;
                    });
  }
  return lifetimes;
}

} // namespace

// LLVM gives nearly every value a register of its own. Short-lived ones share
// places here, so that an unrolled loop stays in the host's first cache.
void placeRegisters(Kernel &kernel, const std::vector<unsigned> &widths) {
  std::vector<Lifetime> lifetimes = findLifetimes(kernel, widths.size());
  constexpr Register unplaced = ~Register(0);
  std::vector<Register> offsets(widths.size(), unplaced);
  // Only registers of one width share a place, since the lanes of another path
  // keep their values in it.
  std::array<std::vector<Register>, 9> vacant;
  auto place = [&](Register number) {
    if (offsets[number] != unplaced)
      return offsets[number];
    std::vector<Register> &candidates = vacant[widths[number]];
    if (lifetimes[number].isShort && !candidates.empty()) {
      offsets[number] = candidates.back();
      candidates.pop_back();
    } else {
      offsets[number] = kernel.registerBytes;
      kernel.registerBytes += widths[number] ? widths[number] * warpSize : 64;
    }
    return offsets[number];
  };

  for (Preset &preset : kernel.presets)
    preset.target = place(preset.target);
  for (int64_t pc = 0; pc < std::ssize(kernel.code); ++pc) {
    Instruction numbered = kernel.code[pc];
    std::vector<Register> numberedList = kernel.lists[numbered.list];
    forEachRegister(kernel.code[pc], kernel.lists[numbered.list],
                    [&](Register &operand, bool) { operand = place(operand); });
    forEachRegister(numbered, numberedList, [&](Register number, bool) {
      Lifetime &lifetime = lifetimes[number];
      if (lifetime.isShort && lifetime.last == pc) {
        vacant[widths[number]].push_back(offsets[number]);
        lifetime.isShort = false;
      }
    });
  }
}

} // namespace standin
