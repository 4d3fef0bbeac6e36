#include "test/cuda/driver/machine/Interpreter.h"

#include "test/cuda/driver/Fault.h"
#include "test/cuda/driver/machine/AddressSpaces.h"
#include "test/cuda/driver/machine/Mbarriers.h"
#include "test/cuda/driver/machine/Warp.h"
#include "test/cuda/driver/machine/Warpgroups.h"

#include <bit>
#include <cfenv>
#include <cstring>
#include <utility>

namespace standin {
namespace {

/// Lanes of a warp that are at the same instruction.
struct Path {
  uint32_t pc;
  Mask mask;
  /// Whether the instruction needs lanes that are elsewhere.
  bool isWaiting = false;
  /// Whether it waits in an instruction of Flow::Wait instead.
  bool isStalled = false;
};

/// Runs the path that is furthest behind, so that lanes which have diverged
/// meet again.
class WarpRunner {
public:
  WarpRunner(const Kernel &kernel, Warp warp)
      : warp(std::move(warp)), kernel(kernel) {}

  void start(Mask lanes) {
    warp.live = lanes;
    paths = {{0, lanes}};
  }

  /// Runs until the warp has exited, is stalled, or has reached `barrier`.
  void run() {
    for (Path &path : paths)
      if (path.isStalled)
        path = {path.pc, path.mask};
    while (!barrier && !paths.empty()) {
      auto next = std::ranges::find(paths, false, &Path::isWaiting);
      if (next == paths.end()) {
        if (stalledPath())
          return;
        current = paths.front();
        fail(Result::LaunchFailed,
             "divergent barrier or shuffle: other lanes wait at line {}",
             kernel.code[paths.back().pc].line);
      }
      current = *next;
      next = paths.erase(next);
      runUntil(next == paths.end() ? ~0u : next->pc);
      const Instruction &instruction = kernel.code[current.pc];
      if (instruction.flow == Flow::Barrier && current.mask == warp.live) {
        add(current.pc + 1, current.mask);
        barrier = &instruction;
      }
    }
  }

  const Path *stalledPath() const {
    auto found = std::ranges::find(paths, true, &Path::isStalled);
    return found == paths.end() ? nullptr : &*found;
  }

  int line() const { return kernel.code[current.pc].line; }
  unsigned failingThread() const {
    return warp.firstThread +
           std::countr_zero(current.mask & warp.failingLanes);
  }

  Warp warp;
  const Instruction *barrier = nullptr;

private:
  /// Keeps the paths in the order of their instructions.
  void add(uint32_t pc, Mask mask, bool isWaiting = false,
           bool isStalled = false) {
    if (!mask)
      return;
    auto place = std::ranges::lower_bound(paths, pc, {}, &Path::pc);
    if (place != paths.end() && place->pc == pc)
      *place = {pc, place->mask | mask};
    else
      paths.insert(place, {pc, mask, isWaiting, isStalled});
  }

  Mask activeLanes(const Instruction &instruction) const {
    if (!instruction.isGuarded)
      return current.mask;
    Mask guard = warp.predicate(instruction.guard);
    return current.mask & (instruction.isGuardNegated ? ~guard : guard);
  }

  /// Whether all lanes that the instruction's member mask names are here.
  bool hasConverged(const Instruction &instruction, Mask active) {
    const Mask *members =
        warp.lanes<Mask>(instruction.operands[instruction.operandCount - 1]);
    Mask needed = 0, strangers = 0;
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      needed |= active >> lane & 1 ? members[lane] : 0;
      strangers |= active & ~members[lane] & Mask(1) << lane;
    }
    if (strangers) {
      warp.failingLanes = strangers;
      fail(Result::LaunchFailed, "the lane is not in its own member mask");
    }
    return (needed & warp.live & ~active) == 0;
  }

  /// Runs the current path to its next jump or wait, or to the path at `stop`.
  void runUntil(uint32_t stop) {
    const Instruction *code = kernel.code.data();
    for (uint32_t pc = current.pc; pc != stop; ++pc) {
      current.pc = pc;
      const Instruction &instruction = code[pc];
      Mask active = activeLanes(instruction);
      if (!active)
        continue;
      if (instruction.flow == Flow::Next ||
          (instruction.flow == Flow::Converge &&
           hasConverged(instruction, active))) [[likely]]
        instruction.run(warp, instruction, active);
      else
        return leave(instruction, active);
    }
    add(stop, current.mask);
  }

  void leave(const Instruction &instruction, Mask active) {
    if (instruction.flow == Flow::Converge ||
        instruction.flow == Flow::Barrier) {
      if (instruction.flow == Flow::Converge || active != warp.live)
        add(current.pc, current.mask, true);
      return;
    }
    if (instruction.flow == Flow::Wait) {
      warp.stalledLanes = 0;
      instruction.run(warp, instruction, active);
      add(current.pc, warp.stalledLanes, true, true);
      add(current.pc + 1, current.mask & ~warp.stalledLanes);
      return;
    }
    add(current.pc + 1, current.mask & ~active);
    if (instruction.flow == Flow::Branch) {
      add(instruction.immediate, active);
    } else if (instruction.flow == Flow::IndexedBranch) {
      const std::vector<uint32_t> &table =
          kernel.branchTables[instruction.immediate];
      for (; active; active &= active - 1) {
        uint32_t index = warp.lanes<uint32_t>(
            instruction.operands[0])[std::countr_zero(active)];
        if (index >= table.size()) {
          warp.failingLanes = active;
          fail(Result::LaunchFailed, "there is no branch target {}", index);
        }
        add(table[index], active & -active);
      }
    } else {
      // Nothing waits for a lane that has exited.
      warp.live &= ~active;
      for (Path &path : paths)
        path = {path.pc, path.mask};
    }
  }

  const Kernel &kernel;
  std::vector<Path> paths;
  Path current = {};
};

uint64_t valueOf(const Preset &preset, const Launch &launch, unsigned block,
                 unsigned thread) {
  switch (preset.kind) {
  case Preset::Constant:
    return preset.value;
  case Preset::Parameter:
    return launch.arguments[preset.value];
  case Preset::Thread:
    return thread;
  case Preset::Lane:
    return thread % warpSize;
  case Preset::Threads:
    return launch.threads;
  case Preset::Block:
    return block;
  case Preset::Blocks:
    return launch.blocks;
  }
  __builtin_unreachable();
}

void fillPresets(const Kernel &kernel, const Launch &launch, unsigned block,
                 Warp &warp) {
  for (const Preset &preset : kernel.presets) {
    if (block > 0 && preset.kind != Preset::Block)
      continue;
    auto fill = [&]<typename T>(T *lanes) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        lanes[lane] = valueOf(preset, launch, block, warp.firstThread + lane);
    };
    if (preset.bytes == 0)
      warp.predicate(preset.target) = preset.value ? allLanes : 0;
    else if (preset.bytes == 2)
      fill(warp.lanes<uint16_t>(preset.target));
    else if (preset.bytes == 4)
      fill(warp.lanes<uint32_t>(preset.target));
    else
      fill(warp.lanes<uint64_t>(preset.target));
  }
}

/// Gives each warp a turn, and returns the barrier at which some wait, if any.
const Instruction *runEachWarp(const Kernel &kernel, unsigned block,
                               std::vector<WarpRunner> &runners) {
  const Instruction *barrier = nullptr;
  for (WarpRunner &runner : runners) {
    try {
      runner.run();
      if (runner.barrier && barrier && runner.barrier != barrier)
        fail(Result::LaunchFailed,
             "divergent barrier: another warp waits at line {}", barrier->line);
      barrier = runner.barrier ? runner.barrier : barrier;
    } catch (const Fault &fault) {
      fail(fault.result, "kernel {}, line {}, block {}, thread {}: {}",
           kernel.name, runner.line(), block, runner.failingThread(),
           fault.message);
    }
  }
  return barrier;
}

/// Any of the waits may be the cause, so each different one is named.
[[noreturn]] void reportDeadlock(const Kernel &kernel, unsigned block,
                                 const std::vector<WarpRunner> &runners) {
  std::string waits, previous;
  for (const WarpRunner &runner : runners)
    if (const Path *path = runner.stalledPath()) {
      std::string wait = fmt::format("line {}: {}", kernel.code[path->pc].line,
                                     runner.warp.stallReason);
      if (wait != std::exchange(previous, wait))
        waits += fmt::format(
            "; thread {} waits at {}",
            runner.warp.firstThread + std::countr_zero(path->mask), wait);
    }
  fail(Result::LaunchFailed, "kernel {}, block {}: deadlock{}", kernel.name,
       block, waits);
}

/// Returns whether the block has reached a barrier, and not its end.
bool runToBarrier(const Kernel &kernel, unsigned block,
                  std::vector<WarpRunner> &runners) {
  for (;;) {
    const Instruction *barrier = runEachWarp(kernel, block, runners);
    bool isStalled = false, hasSignalled = false;
    for (WarpRunner &runner : runners) {
      isStalled |= runner.stalledPath() != nullptr;
      hasSignalled |= std::exchange(runner.warp.hasSignalled, false);
    }
    if (!isStalled) {
      for (WarpRunner &runner : runners)
        runner.barrier = nullptr;
      return barrier != nullptr;
    }
    if (!hasSignalled)
      reportDeadlock(kernel, block, runners);
  }
}

/// The caller's rounding mode and flushing of subnormals do not reach a card.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&callers); }

private:
  std::fenv_t callers;
};

struct alignas(64) CacheLine {
  std::array<std::byte, 64> bytes;
};

} // namespace

void run(const Kernel &kernel, const Launch &launch, DeviceMemory &memory) {
  DefaultFloatEnvironment environment;
  AddressSpaces spaces(memory, launch.cards, kernel, launch.dynamicSharedBytes,
                       launch.threads);
  unsigned warps = (launch.threads + warpSize - 1) / warpSize;
  Mbarriers mbarriers;
  Warpgroups warpgroups(warps, kernel.threadRegisters);
  uint64_t lines = kernel.registerBytes / sizeof(CacheLine) + 1;
  // A register that was never written must not pass for a zero.
  CacheLine garbage;
  garbage.bytes.fill(std::byte(0xCD));
  std::vector<CacheLine> registers(warps * lines, garbage);
  std::vector<WarpRunner> runners;
  runners.reserve(warps);
  for (unsigned warp = 0; warp < warps; ++warp)
    runners.emplace_back(kernel, Warp{registers[warp * lines].bytes.data(),
                                      &kernel, &spaces, &mbarriers, &warpgroups,
                                      warp * warpSize});

  for (unsigned block = 0; block < launch.blocks; ++block) {
    spaces.startBlock();
    for (WarpRunner &runner : runners) {
      fillPresets(kernel, launch, block, runner.warp);
      unsigned lanes =
          std::min(warpSize, launch.threads - runner.warp.firstThread);
      runner.start(allLanes >> (warpSize - lanes));
    }
    while (runToBarrier(kernel, block, runners))
      spaces.races.passBarrier();
    if (!kernel.isAsynchronous)
      continue;
    try {
      mbarriers.finishBlock();
      warpgroups.finishBlock();
    } catch (const Fault &fault) {
      fail(fault.result, "kernel {}, block {}: {}", kernel.name, block,
           fault.message);
    }
    warpgroups = Warpgroups(warps, kernel.threadRegisters);
  }
}

} // namespace standin
