#include "runtime/threads/Cpu.h"

#include "runtime/support/Error.h"
#include "runtime/threads/FloatMode.h"

#include <algorithm>
#include <array>
#include <fmt/format.h>
#include <random>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace mc2::runtime {

static constexpr std::array<std::string_view, 4> knownTargets{
    "avx512", "avx2", "neon", "generic"};

#ifdef __x86_64__

static bool hasF16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static std::vector<std::string_view> detectTargets() {
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
              hasF16c();
  bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vl");
  std::vector<std::string_view> targets;
  if (avx512)
    targets.emplace_back("avx512");
  if (avx2)
    targets.emplace_back("avx2");
  targets.emplace_back("generic");
  return targets;
}

/// Sixteen words that pass for an f32, and for two bf16 values, of either sign
/// in [2^-15, 2^17): near enough to each other for every rounding to show.
__attribute__((target("avx512f"))) static __m512i
randomWords(std::mt19937 &random) {
  std::array<uint32_t, 16> words;
  for (uint32_t &word : words)
    word = (random() & 0x8FFF8FFFU) + 0x38003800U;
  return _mm512_loadu_si512(words.data());
}

__attribute__((target("avx512f,avx512bf16"))) static bool dotEqualsTwoFmas() {
  ContractFloatMode mode;
  std::mt19937 random;
  __m512i highHalves = _mm512_set1_epi32(~0xFFFF);
  for (int trial = 0; trial < 256; ++trial) {
    __m512i x = randomWords(random), w = randomWords(random);
    __m512 start = _mm512_castsi512_ps(randomWords(random));
    __m512 high = _mm512_fmadd_ps(_mm512_castsi512_ps(x & highHalves),
                                  _mm512_castsi512_ps(w & highHalves), start);
    __m512 both =
        _mm512_fmadd_ps(_mm512_castsi512_ps(_mm512_slli_epi32(x, 16)),
                        _mm512_castsi512_ps(_mm512_slli_epi32(w, 16)), high);
    __m512 dot = _mm512_dpbf16_ps(start, (__m512bh)x, (__m512bh)w);
    if (_mm512_cmpneq_epi32_mask(_mm512_castps_si512(dot),
                                 _mm512_castps_si512(both)))
      return false;
  }
  return true;
}

bool hasExactBf16Dot() {
  static const bool exact =
      __builtin_cpu_supports("avx512bf16") && dotEqualsTwoFmas();
  return exact;
}

bool hasInt8Dot(std::string_view target) {
  static const bool hasAvxVnni = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
           (eax & bit_AVXVNNI);
  }();
  return target == "avx512" ? __builtin_cpu_supports("avx512vnni")
                            : target == "avx2" && hasAvxVnni;
}

#else

static std::vector<std::string_view> detectTargets() {
  return {"neon", "generic"};
}

// BFDOT rounds to odd.
bool hasExactBf16Dot() { return false; }

bool hasInt8Dot(std::string_view) { return false; }

#endif

const std::vector<std::string_view> &supportedTargets() {
  static const std::vector<std::string_view> targets = detectTargets();
  return targets;
}

void requireTarget(std::string_view target) {
  if (std::ranges::count(supportedTargets(), target))
    return;
  if (!std::ranges::count(knownTargets, target))
    reject("unknown target '{}'; the targets are {}", target,
           fmt::join(knownTargets, ", "));
  reject("this CPU cannot run target '{}'; it runs {}", target,
         fmt::join(supportedTargets(), ", "));
}

cpu_set_t allowedCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0)
    failWithErrno("read the CPU affinity");
  return cores;
}

} // namespace mc2::runtime
