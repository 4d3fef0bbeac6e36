// The table that says how code is shaped for each CPU. No entry affects bits.
#ifndef MC2_COMPILER_TARGET_CPUTARGET_H
#define MC2_COMPILER_TARGET_CPUTARGET_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <optional>

namespace mc2 {

enum class Architecture { X86, AArch64 };

#ifdef __aarch64__
inline constexpr Architecture hostArchitecture = Architecture::AArch64;
#else
inline constexpr Architecture hostArchitecture = Architecture::X86;
#endif

struct CpuTarget {
  llvm::StringRef name;
  /// None if it is portable.
  std::optional<Architecture> architecture;
  /// For LLVM. The runtime checks for the same ones before it picks the target.
  llvm::StringRef features;
  /// The f32 lanes of a vector register.
  int64_t lanes;
  /// Accumulators: rows x vectors. The rest of the registers hold operands.
  int64_t tileRows, tileVectors;
  /// The terms in one pass through a tile's unrolled loop.
  int64_t burstTurns;
  /// Weights are fetched from this many places at once, where rows are few.
  int64_t fetchStreams;
  /// The streams divide the next aligned run of so many bytes; if 0, the next
  /// step. Narrow panels have steps too short for the CPU to see a stream.
  int64_t fetchWindow = 0;
  /// Rows of x that are packed together and pass each panel of weights.
  int64_t blockRows;
  bool hasFma, convertsF16;
  /// If not empty, the further features of an exact bf16 dot product.
  llvm::StringRef bf16DotFeatures;

  /// Likewise, of the dot product of unsigned and signed bytes.
  llvm::StringRef int8DotFeatures;

  /// The columns of a tile, and so of a panel of packed weights.
  int64_t panelColumns() const { return lanes * tileVectors; }
};

/// Fastest first.
llvm::ArrayRef<CpuTarget> getCpuTargets();

/// Null if there is no such target.
const CpuTarget *findCpuTarget(llvm::StringRef name);

/// The message for a target that `findCpuTarget` lacks.
std::string describeUnknownTarget(llvm::StringRef name);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_CPUTARGET_H
