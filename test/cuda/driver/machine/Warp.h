// The state on which an instruction works.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_WARP_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_WARP_H

#include "test/cuda/driver/machine/Kernel.h"

#include <bit>
#include <cstddef>

namespace standin {

class AddressSpaces;
class Mbarriers;
class Warpgroups;

struct Warp {
  std::byte *registers;
  const Kernel *kernel;
  AddressSpaces *memory;
  Mbarriers *mbarriers;
  Warpgroups *warpgroups;
  unsigned firstThread;
  /// The lanes that exist and have not exited.
  Mask live = 0;
  /// An instruction that fails for only some of its lanes names them here.
  Mask failingLanes = allLanes;
  /// An instruction of Flow::Wait names the lanes that cannot go on, and why.
  Mask stalledLanes = 0;
  std::string stallReason;
  /// Whether it has done something that may end another's stall.
  bool hasSignalled = false;

  unsigned number() const { return firstThread / warpSize; }

  /// A fault in `visit` is that of its lane.
  template <typename Visit>
  void forEachLane(Mask mask, Visit visit) {
    for (; mask; mask &= mask - 1) {
      failingLanes = mask;
      visit(unsigned(std::countr_zero(mask)));
    }
    failingLanes = allLanes;
  }

  template <typename T>
  T *lanes(Register offset) const {
    return reinterpret_cast<T *>(registers + offset);
  }
  Mask &predicate(Register offset) const { return *lanes<Mask>(offset); }
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_WARP_H
