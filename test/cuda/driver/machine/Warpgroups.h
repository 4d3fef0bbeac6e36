// The warpgroups of a block, which are four warps each: their wgmmas in flight,
// and their shares of the registers.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_WARPGROUPS_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_WARPGROUPS_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace standin {

constexpr unsigned warpsPerGroup = 4;

class Warpgroups {
public:
  /// `registers` are what each thread starts with.
  Warpgroups(unsigned warps, unsigned registers);

  /// An instruction, and those of its operands that all threads must share.
  struct Step {
    int line;
    std::array<uint64_t, 2> operands = {};
    bool operator==(const Step &) const = default;
  };
  /// Fails unless the other warps of the group take the same steps.
  void follow(unsigned warp, const Step &step);

  void fence(unsigned warp) { states[warp].isFenced = true; }
  /// Returns the count of the warp's wgmmas, with the new one.
  uint32_t startWgmma(unsigned warp);
  void commit(unsigned warp);
  /// Leaves at most `pending` groups in flight, and returns the count of the
  /// warp's finished wgmmas.
  uint32_t wait(unsigned warp, uint64_t pending);

  void releaseRegisters(unsigned warp, unsigned count);
  /// Returns whether the block's pool had enough.
  bool tryToTakeRegisters(unsigned warp, unsigned count);

  void finishBlock() const;

private:
  struct State {
    unsigned registers;
    size_t steps = 0;
    bool isFenced = false;
    uint32_t started = 0, finished = 0;
    /// The value of `started` at each commit that has not been waited for.
    std::deque<uint32_t> commits;
  };
  std::vector<State> states;
  /// For each group, the steps of its foremost warp.
  std::vector<std::vector<Step>> steps;
  /// These are counted for one lane of a warp.
  unsigned freeRegisters = 0;
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_WARPGROUPS_H
