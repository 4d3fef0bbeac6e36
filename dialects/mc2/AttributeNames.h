// The dialect's attributes on modules, functions, arguments and results.
#ifndef MC2_DIALECTS_MC2_ATTRIBUTENAMES_H
#define MC2_DIALECTS_MC2_ATTRIBUTENAMES_H

#include "llvm/ADT/StringRef.h"

namespace mc2::attr {

// Written by authors; see docs/reference/operators.md.
inline constexpr llvm::StringLiteral name = "mc2.name";
inline constexpr llvm::StringLiteral shard = "mc2.shard";
inline constexpr llvm::StringLiteral replicated = "mc2.replicated";
inline constexpr llvm::StringLiteral perRank = "mc2.per_rank";
inline constexpr llvm::StringLiteral defaultValue = "mc2.default";
inline constexpr llvm::StringLiteral optional = "mc2.optional";
inline constexpr llvm::StringLiteral overwrites = "mc2.overwrites";
inline constexpr llvm::StringLiteral batch = "mc2.batch";
inline constexpr llvm::StringLiteral sequence = "mc2.sequence";
inline constexpr llvm::StringLiteral meant = "mc2.meant";

/// On a function: the verdict of mc2-verify-invariance.
inline constexpr llvm::StringLiteral invariance = "mc2.invariance";
/// On a function: for each role, the dimensions of each tensor that have it.
inline constexpr llvm::StringLiteral covers = "mc2.covers";

/// On a function that communicates: the digest of its source.
inline constexpr llvm::StringLiteral code = "mc2.code";

/// On an element function that has loops, and so is called for each element.
inline constexpr llvm::StringLiteral scalar = "mc2.scalar";
/// On a function: its entry in the manifest, so far.
inline constexpr llvm::StringLiteral kernel = "mc2.kernel";
/// On an argument: weights that the caller may pass packed.
inline constexpr llvm::StringLiteral packable = "mc2.packable";
/// On an argument or a result of i8: the fp8 type whose bits it holds.
inline constexpr llvm::StringLiteral element = "mc2.element";
/// On a module: its source had the macro AICORE_EXCEPTION_RESTART.
inline constexpr llvm::StringLiteral restart = "mc2.restart";
/// On a module: the one target that its code was generated for.
inline constexpr llvm::StringLiteral target = "mc2.target";
/// On a function: the instruction set extensions that it uses.
inline constexpr llvm::StringLiteral features = "mc2.features";

} // namespace mc2::attr

#endif // MC2_DIALECTS_MC2_ATTRIBUTENAMES_H
