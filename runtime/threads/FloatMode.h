// The floating-point mode of the numerics contract.
#ifndef MC2_RUNTIME_THREADS_FLOATMODE_H
#define MC2_RUNTIME_THREADS_FLOATMODE_H

#include <cstdint>

namespace mc2::runtime {

/// While it lives, the thread rounds to nearest even, keeps subnormals and
/// traps on nothing.
class ContractFloatMode {
public:
  ContractFloatMode() : saved(read()) { write(contract); }
  ~ContractFloatMode() { write(saved); }
  ContractFloatMode(const ContractFloatMode &) = delete;
  ContractFloatMode &operator=(const ContractFloatMode &) = delete;

private:
  // <cfenv> has no word for flush-to-zero, and is slow for the x87's sake.
#if defined(__x86_64__)
  static constexpr uint64_t contract = 0x1F80;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t contract = 0;
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) {
    asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
  }
#else
#error "the runtime supports x86-64 and AArch64 only"
#endif

  uint64_t saved;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_THREADS_FLOATMODE_H
