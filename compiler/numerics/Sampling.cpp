#include "compiler/numerics/Sampling.h"

using namespace mlir;

namespace mc2::sampling {

/// The first 64 bits of Philox 4x32-10 (Salmon et al., 2011).
static Lanes philox(const Lanes &key, const Lanes &counter) {
  constexpr int64_t low = 0xFFFFFFFF;
  std::array<Lanes, 4> words{counter & low, counter >> 32, key.like(0),
                             key.like(0)};
  for (int64_t round = 0; round < 10; ++round) {
    Lanes first = words[0] * 0xD2511F53, second = words[2] * 0xCD9E8D57;
    Lanes firstKey = (key + round * 0x9E3779B9) & low;
    Lanes secondKey = ((key >> 32) + round * 0xBB67AE85) & low;
    words = {second >> 32 ^ words[1] ^ firstKey, second & low,
             first >> 32 ^ words[3] ^ secondKey, first & low};
  }
  return words[1] << 32 | words[0];
}

Lanes rankTokens(const Lanes &logits, Index first) {
  Emitter &b = logits.getEmitter();
  // Adding 0 makes a tie of the two zeros.
  Lanes bits = roundTo(logits + 0, b.getF32Type()).bits();
  Lanes ordered = bits ^ (bits.shiftSigned(31) | 0x80000000);
  return ordered.toUnsigned(64) << tokenBits |
         (maxTokens - 1 - Lanes::countFrom(b, logits.size(), first));
}

Value SampleRequest::check() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  auto bitsOf = [](const Lanes &value) { return value.bits().firstIndex(); };
  Lanes topP = parameter(op.getTopP()), topK = parameter(op.getTopK());
  Lanes draws = 0 < temperature;
  auto require = [&](const Lanes &holds, const Twine &message, Index value) {
    b.require(holds.first(), "request %d has " + message, {number, value});
    draws = draws & holds;
  };
  require(abs(largest) < infinity, "the largest logit %g, which is not finite",
          bitsOf(largest));
  require((0 <= temperature) & (temperature < infinity),
          "the temperature %g, but needs a finite one of 0 or more",
          bitsOf(temperature));
  require(0 <= topK, "the top_k %d, but needs 0 for all tokens, or more",
          topK.firstIndex());
  require((0 < topP) & (topP <= 1),
          "the top_p %g, but needs one above 0 and at most 1", bitsOf(topP));

  return draws.first();
}

Lanes SampleRequest::weigh(const Lanes &logits) {
  constexpr double weightOfLargest = 0x1p38;
  Lanes scaled = (logits - largest.repeat(logits.size())) /
                 temperature.repeat(logits.size());
  return (applyRoutine(Routine::Exp, scaled) * weightOfLargest)
      .to(b.getI64Type());
}

static Lanes wide(Emitter &b, Index value) {
  return Lanes::of(b, 1, value).toUnsigned(128);
}

Index SampleRequest::topPWeight(Index total) {
  Lanes share =
      (parameter(op.getTopP()) * 0x1p32).to(b.getI64Type()).toUnsigned(128);
  Lanes weight = (wide(b, total) * share + 0xFFFFFFFF) >> 32;
  return max(weight.toUnsigned(64).firstIndex(), 1);
}

Index SampleRequest::drawPoint(Index total) {
  Lanes random = philox(parameter(op.getSeeds()), parameter(op.getPositions()));
  return (random.toUnsigned(128) * wide(b, total) >> 64)
      .toUnsigned(64)
      .firstIndex();
}

} // namespace mc2::sampling
