#include "compiler/target/CpuTarget.h"

#include "mc2/kernel_abi.h"

#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <array>

namespace mc2 {

static constexpr std::array<CpuTarget, 4> targets{{
    {.name = "avx512",
     .architecture = Architecture::X86,
     .features = "+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl",
     .lanes = 16,
     .tileRows = 6,
     .tileVectors = 4,
     .burstTurns = 4,
     .fetchStreams = 4,
     .blockRows = 264,
     .hasFma = true,
     .convertsF16 = true,
     .bf16DotFeatures = "+avx512bf16",
     .int8DotFeatures = "+avx512vnni"},
    {.name = "avx2",
     .architecture = Architecture::X86,
     .features = "+avx2,+fma,+f16c",
     .lanes = 8,
     .tileRows = 6,
     .tileVectors = 2,
     .burstTurns = 8,
     .fetchStreams = 2,
     .fetchWindow = 32 << 10,
     .blockRows = 96,
     .hasFma = true,
     .convertsF16 = true,
     .int8DotFeatures = "+avxvnni"},
    {.name = "neon",
     .architecture = Architecture::AArch64,
     .features = "+neon",
     .lanes = 4,
     .tileRows = 6,
     .tileVectors = 4,
     .burstTurns = 4,
     .fetchStreams = 1,
     .blockRows = 96,
     .hasFma = true,
     .convertsF16 = true},
    // Each lane of an FMA is a call to fmaf here, so a larger tile gains
    // nothing.
    {.name = "generic",
     .features = "",
     .lanes = 4,
     .tileRows = 2,
     .tileVectors = 2,
     .burstTurns = 1,
     .fetchStreams = 1,
     .blockRows = 96,
     .hasFma = false,
     .convertsF16 = false},
}};

static_assert(std::ranges::all_of(targets,
                                  [](const CpuTarget &target) {
                                    return MC2_COLUMN_ALIGN %
                                               (target.lanes *
                                                target.tileVectors) ==
                                           0;
                                  }),
              "a tile of a collective must start at a panel");

llvm::ArrayRef<CpuTarget> getCpuTargets() { return targets; }

const CpuTarget *findCpuTarget(llvm::StringRef name) {
  const auto *found = std::ranges::find(targets, name, &CpuTarget::name);
  return found == targets.end() ? nullptr : found;
}

std::string describeUnknownTarget(llvm::StringRef name) {
  auto names = llvm::map_range(
      targets, [](const CpuTarget &target) { return target.name; });
  return ("cannot generate code for target '" + name + "'; the targets are " +
          llvm::join(names, ", "))
      .str();
}

} // namespace mc2
