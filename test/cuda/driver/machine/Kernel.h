// A kernel as the interpreter runs it: decoded, and with its calls inlined.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_KERNEL_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_KERNEL_H

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace standin {

constexpr unsigned warpSize = 32;
/// A bit for each lane of a warp.
using Mask = uint32_t;
constexpr Mask allLanes = ~Mask(0);

/// A register's number while decoding, and its offset in a warp's registers
/// after that. It has a value for each lane; a predicate is one Mask.
using Register = uint32_t;

struct Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, Mask);

enum class Flow : uint8_t {
  Next,
  Branch,        ///< To `immediate`.
  IndexedBranch, ///< By the table `immediate`.
  Exit,
  Converge, ///< Runs once the lanes that its last operand names are all here.
  Barrier,
  Wait, ///< May stall lanes, which run it again after the other warps.
};

enum class Space : uint8_t { Generic, Global, ReadOnly, Shared, Local };

struct Instruction {
  Handler run = nullptr;
  int64_t immediate = 0;
  /// The results come first.
  std::array<Register, 6> operands = {};
  /// The number of its further operands among the kernel's `lists`.
  uint32_t list = 0;
  Register guard = 0;
  int line = 0;
  /// The bytes of a load that the program uses, as a bit for each.
  uint16_t usedBytes = 0xFFFF;
  uint8_t resultCount = 0, operandCount = 0;
  bool isGuarded = false, isGuardNegated = false;
  Flow flow = Flow::Next;
  Space space = Space::Generic;
};

/// A register that has its value before the first instruction.
struct Preset {
  enum Kind { Constant, Parameter, Thread, Lane, Threads, Block, Blocks } kind;
  Register target;
  unsigned bytes;
  uint64_t value; ///< The constant, or the number of the parameter.
};

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<std::vector<uint32_t>> branchTables;
  /// The fragments of matrices. The first list is empty.
  std::vector<std::vector<Register>> lists = {{}};
  std::vector<Preset> presets;
  std::vector<unsigned> parameterBytes;
  uint64_t registerBytes = 0; ///< For a warp.
  uint64_t localBytes = 0;    ///< For a thread.
  uint64_t sharedStart = 0, staticSharedBytes = 0;
  /// Dynamic shared memory starts here, after the static.
  uint64_t dynamicSharedOffset = 0;
  uint64_t maxThreads = 0, requiredThreads = 0;
  /// What a thread has before a setmaxnreg, or 0 if only ptxas knows.
  unsigned threadRegisters = 0;
  /// Whether it has mbarriers, tensor copies or wgmmas.
  bool isAsynchronous = false;
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_KERNEL_H
