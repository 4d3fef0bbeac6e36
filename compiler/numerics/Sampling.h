// The sampler's arithmetic, as docs/reference/numerics.md has it. A back end
// adds only the loops over the tokens.
#ifndef MC2_COMPILER_NUMERICS_SAMPLING_H
#define MC2_COMPILER_NUMERICS_SAMPLING_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2::sampling {

// A token's rank is its logit, as an unsigned integer in the same order, above
// its inverted index. So no two are equal, and of a tie the first is larger.
inline constexpr int64_t tokenBits = 24, rankBits = 32 + tokenBits;
inline constexpr int64_t maxTokens = int64_t{1} << tokenBits;

/// Returns i64 for the logits of the tokens from `first` on. NaN ranks highest.
Lanes rankTokens(const Lanes &logits, Index first);

inline Index tokenOf(Index rank) { return maxTokens - 1 - rank % maxTokens; }

/// The parameters of one row of logits.
class SampleRequest {
public:
  /// `largest` is the logit of the highest rank.
  SampleRequest(KernelEmitter &b, kernel::SampleOp op, Index number,
                const Lanes &largest)
      : b(b), op(op), number(number), largest(largest),
        temperature(parameter(op.getTemperature())) {}

  /// Fails the call for impossible values. Returns whether a token is to be
  /// drawn; if not, the one of the highest rank is the result.
  mlir::Value check();

  /// Returns the tokens' weights, as i64. All of them add up to less than 2^63.
  Lanes weigh(const Lanes &logits);

  Index topK() { return parameter(op.getTopK()).firstIndex(); }
  mlir::Value hasTopP() { return (parameter(op.getTopP()) < 1).first(); }
  /// Returns how much of the weight `total` the tokens of top-p must have.
  Index topPWeight(Index total);

  /// Returns the request's random point in [0, total).
  Index drawPoint(Index total);

private:
  Lanes parameter(mlir::Value values) {
    return {b, (b.inspect(values).first + number).load(1)};
  }

  KernelEmitter &b;
  kernel::SampleOp op;
  Index number;
  Lanes largest, temperature;
};

} // namespace mc2::sampling

#endif // MC2_COMPILER_NUMERICS_SAMPLING_H
