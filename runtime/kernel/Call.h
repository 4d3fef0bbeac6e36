// Calling a kernel, and packing its weights.
#ifndef MC2_RUNTIME_KERNEL_CALL_H
#define MC2_RUNTIME_KERNEL_CALL_H

#include "runtime/kernel/Arguments.h"
#include "runtime/kernel/Library.h"

#include <memory>

namespace mc2::runtime {

class Communicator;

/// None of these changes a bit of the result.
struct CallOptions {
  /// 0 means MC2_NUM_THREADS, or else this rank's share of the cores.
  int threads = 0;
  /// Empty means MC2_TARGET, or else the best that this CPU runs. Tensors on a
  /// card beat all three.
  std::string_view target;
  /// Whether to use the CPU's bf16 and int8 dot products where they are exact.
  bool useDotProducts = true;
  /// Picks a card for host tensors, in place of the launcher's local rank.
  std::optional<int> localRank;
};

/// See mc2_call.
void call(const Library &library, std::string_view op, Communicator *comm,
          Tensors tensors, const CallOptions &options = {});

/// See mc2_check_call.
void checkCall(const Library &library, std::string_view op, Tensors tensors);

/// See mc2_pack.
std::unique_ptr<mc2_packed> pack(const Library &library, std::string_view op,
                                 std::string_view argument,
                                 const mc2_tensor &weights,
                                 const CallOptions &options = {});

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_CALL_H
