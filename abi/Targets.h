// The table of targets. The compiler generates code by it, the runtime picks a
// kernel's variant by it, and the programs list it. No entry affects bits.
#ifndef MC2_ABI_TARGETS_H
#define MC2_ABI_TARGETS_H

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mc2 {

enum class Architecture { X86, AArch64 };

#ifdef __aarch64__
inline constexpr Architecture hostArchitecture = Architecture::AArch64;
#else
inline constexpr Architecture hostArchitecture = Architecture::X86;
#endif

/// What the back end `cpu` knows of a target. It needs a fused multiply-add,
/// and conversions of f16.
struct VectorUnit {
  /// The f32 lanes of a vector register.
  int64_t lanes = 0;
  /// The further features of a bf16 dot product, if there is an exact one.
  std::string_view bf16Dot;
  /// The same for the dot product of unsigned and signed bytes.
  std::string_view int8Dot;
  /// LLVM's intrinsic that adds pairs of such products in 16 bits, if any.
  std::string_view bytePairs;

  // The defaults of #mc2cpu.micro_kernel and #mc2cpu.matmul, which explain
  // them.
  int64_t tileRows = 0, tileVectors = 0, unroll = 0;
  int64_t prefetchStreams = 0, prefetchWindow = 0, blockRows = 0;
  int64_t panelsForOneRow = 1;
  /// The default rows of #mc2cpu.block_matmul.
  int64_t blockTileRows = 0;
};

struct Target {
  std::string_view name, backend;
  /// A portable target has none.
  std::optional<Architecture> architecture;
  /// LLVM may use these, and the runtime picks the target only if the CPU has
  /// them all.
  std::string_view features;
  VectorUnit vectors;
  /// Its kernels run on a GPU, so it is never chosen unasked.
  bool isGpu = false;

  constexpr bool runsOn(Architecture host) const {
    return architecture.value_or(host) == host;
  }
};

/// Of those for CPUs, the fastest come first.
inline constexpr std::array allTargets{
    Target{.name = "avx512",
           .backend = "cpu",
           .architecture = Architecture::X86,
           .features =
               "+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl",
           .vectors = {.lanes = 16,
                       .bf16Dot = "+avx512bf16",
                       .int8Dot = "+avx512vnni",
                       .bytePairs = "llvm.x86.avx512.pmaddubs.w.512",
                       .tileRows = 6,
                       .tileVectors = 4,
                       .unroll = 4,
                       .prefetchStreams = 4,
                       .blockRows = 264,
                       .blockTileRows = 8}},
    Target{.name = "avx2",
           .backend = "cpu",
           .architecture = Architecture::X86,
           .features = "+avx2,+fma,+f16c",
           .vectors = {.lanes = 8,
                       .int8Dot = "+avxvnni",
                       .bytePairs = "llvm.x86.avx2.pmadd.ub.sw",
                       .tileRows = 6,
                       .tileVectors = 2,
                       .unroll = 4,
                       .prefetchStreams = 2,
                       .prefetchWindow = 32 << 10,
                       .blockRows = 258,
                       .panelsForOneRow = 4,
                       .blockTileRows = 4}},
    Target{.name = "neon",
           .backend = "cpu",
           .architecture = Architecture::AArch64,
           .features = "+neon",
           .vectors = {.lanes = 4,
                       .tileRows = 6,
                       .tileVectors = 4,
                       .unroll = 4,
                       .prefetchStreams = 1,
                       .blockRows = 96,
                       .blockTileRows = 3}},
    Target{.name = "cuda", .backend = "cuda", .isGpu = true},
    Target{.name = "generic", .backend = "reference"},
};

/// Returns null if there is no such target. The name of a back end stands for
/// its target, if it has only one.
constexpr const Target *findTarget(std::string_view name) {
  const auto *found = std::ranges::find(allTargets, name, &Target::name);
  if (std::ranges::count(allTargets, name, &Target::backend) == 1)
    found = std::ranges::find(allTargets, name, &Target::backend);
  return found == allTargets.end() ? nullptr : found;
}

inline std::string listTargets() {
  std::string list;
  for (const Target &target : allTargets)
    list.append(list.empty() ? "" : ", ").append(target.name);
  return list;
}

inline std::string describeUnknownTarget(std::string_view name) {
  return "unknown target '" + std::string(name) + "'; the targets are " +
         listTargets();
}

} // namespace mc2

#endif // MC2_ABI_TARGETS_H
