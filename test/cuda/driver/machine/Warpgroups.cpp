#include "test/cuda/driver/machine/Warpgroups.h"

#include "test/cuda/driver/Fault.h"

namespace standin {

Warpgroups::Warpgroups(unsigned warps, unsigned registers)
    : states(warps, State{registers}), steps(warps / warpsPerGroup) {}

void Warpgroups::follow(unsigned warp, const Step &step) {
  if (warp / warpsPerGroup >= steps.size())
    fail(Result::LaunchFailed, "the warpgroup has fewer than four warps");
  std::vector<Step> &taken = steps[warp / warpsPerGroup];
  size_t index = states[warp].steps++;
  if (index == taken.size())
    taken.push_back(step);
  else if (taken[index] != step)
    fail(Result::LaunchFailed,
         "divergent warpgroup: another warp ran line {} with its own operands",
         taken[index].line);
}

uint32_t Warpgroups::startWgmma(unsigned warp) {
  if (!states[warp].isFenced)
    fail(Result::LaunchFailed, "no wgmma.fence comes before the first wgmma");
  return ++states[warp].started;
}

void Warpgroups::commit(unsigned warp) {
  states[warp].commits.push_back(states[warp].started);
}

uint32_t Warpgroups::wait(unsigned warp, uint64_t pending) {
  State &state = states[warp];
  for (; state.commits.size() > pending; state.commits.pop_front())
    state.finished = state.commits.front();
  return state.finished;
}

void Warpgroups::releaseRegisters(unsigned warp, unsigned count) {
  unsigned &registers = states[warp].registers;
  if (count > registers)
    fail(Result::LaunchFailed, "{} registers cannot decrease to {}", registers,
         count);
  freeRegisters += registers - count;
  registers = count;
}

bool Warpgroups::tryToTakeRegisters(unsigned warp, unsigned count) {
  unsigned &registers = states[warp].registers;
  if (count < registers)
    fail(Result::LaunchFailed, "{} registers cannot increase to {}", registers,
         count);
  if (count - registers > freeRegisters)
    return false;
  freeRegisters -= count - registers;
  registers = count;
  return true;
}

void Warpgroups::finishBlock() const {
  for (unsigned warp = 0; warp < steps.size() * warpsPerGroup; ++warp) {
    const State &state = states[warp];
    if (const std::vector<Step> &taken = steps[warp / warpsPerGroup];
        state.steps < taken.size())
      fail(Result::LaunchFailed, "divergent warpgroup: warp {} skips line {}",
           warp, taken[state.steps].line);
    if (state.finished < state.started)
      fail(Result::LaunchFailed, "warp {} ends without a wait for its wgmma",
           warp);
  }
}

} // namespace standin
