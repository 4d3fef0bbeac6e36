#include "compiler/target/Sampler.h"

#include "compiler/target/Conversions.h"
#include "compiler/target/MathRoutines.h"

using namespace mlir;

namespace mc2 {

// A token's rank is its logit, as an unsigned integer in the same order, above
// its inverted index. So no two are equal, and of a tie the first is larger.
static constexpr int64_t indexBits = 24, rankBits = 32 + indexBits;
static constexpr int64_t maxTokens = int64_t{1} << indexBits;
/// The weight of the likeliest token. All weights together stay below 2^63.
static constexpr double fullWeight = 0x1p38;
static constexpr int64_t digitBits = 8, digits = 1 << digitBits;
static constexpr double infinity = std::numeric_limits<double>::infinity();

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

namespace {

class Request {
public:
  Request(CpuEmitter &b, DrawOp op, Index number, Pointer scratch)
      : b(b), op(op), number(number), tokens(b.dim(op.getLogits(), 1)),
        logits(b.inspect(op.getLogits()).rows()[number]),
        ranks(scratch.as(b.getIndexType())), weights(ranks + tokens),
        candidates(weights + tokens), histogram(candidates + tokens) {}

  static Index getScratchBytes(Index tokens) {
    return roundUp((3 * tokens + digits) * sizeof(int64_t), 64);
  }
  void emit();

private:
  Lanes parameter(Value values) {
    return {b, (b.inspect(values).first + number).load(1)};
  }
  Lanes one(Index value) { return Lanes::of(b, 1, value); }
  Index tokenOf(Index rank) { return maxTokens - 1 - rank % maxTokens; }
  Index sum(Index count, function_ref<Index(Index)> term);

  Index rankTokens();
  Index findLast(Index target, function_ref<Index(Index token)> weightOf);
  Index weigh(Index lowestRank, function_ref<Lanes(Index, int64_t)> weightsAt);
  Index draw(const Lanes &largest, const Lanes &temperature);

  CpuEmitter &b;
  DrawOp op;
  Index number, tokens;
  Pointer logits, ranks, weights, candidates, histogram;
};

} // namespace

Index Request::sum(Index count, function_ref<Index(Index)> term) {
  return b.index(b.fold(0, count, 1, Index(0).get(b),
                        [&](Index each, const Values &earlier) {
                          return Values{
                              (b.index(earlier.front()) + term(each)).get(b)};
                        })
                     .front());
}

/// Returns the first token. A NaN ranks above all.
Index Request::rankTokens() {
  b.forEachVector(tokens, [&](Index token, int64_t lanes) {
    // Adding 0 makes a tie of the two zeros.
    Lanes bits =
        roundTo(loadWidened(b, logits + token, lanes) + 0, b.getF32Type())
            .bits();
    Lanes ordered = bits ^ (bits.shiftSigned(31) | 0x80000000);
    (ranks + token)
        .store((ordered.toUnsigned(64) << indexBits |
                (maxTokens - 1 - Lanes::countFrom(b, lanes, token)))
                   .get());
  });
  Values top = b.fold(
      0, tokens, 1, Index(0).get(b), [&](Index token, const Values &earlier) {
        return Values{
            max(b.index(earlier.front()), (ranks + token).loadIndex()).get(b)};
      });
  return tokenOf(b.index(top.front()));
}

/// The rank at which the weights, from the top, reach `target`.
Index Request::findLast(Index target, function_ref<Index(Index)> weightOf) {
  // Keeps those of the first `count` ranks in `from` that `stay`.
  auto filter = [&](Pointer from, Index count,
                    function_ref<Value(Index)> stays) {
    return b
        .fold(0, count, 1, Index(0).get(b),
              [&](Index each, const Values &kept) {
                Index rank = (from + each).loadIndex(),
                      next = b.index(kept.front());
                (candidates + next).storeIndex(rank);
                return Values{(next + b.select(stays(rank), 1, 0)).get(b)};
              })
        .front();
  };
  Value all = filter(ranks, tokens,
                     [&](Index rank) { return 0 < weightOf(tokenOf(rank)); });
  b.fold(
      0, rankBits, digitBits, {all, target.get(b)},
      [&](Index done, const Values &state) {
        Index count = b.index(state[0]), missing = b.index(state[1]);
        auto digitOf = [&](Index rank) {
          return (one(rank) >> one(rankBits - digitBits - done)).firstIndex() %
                 digits;
        };
        b.loop(digits, [&](Index digit) { (histogram + digit).storeIndex(0); });
        b.loop(count, [&](Index each) {
          Index rank = (candidates + each).loadIndex();
          Pointer bin = histogram + digitOf(rank);
          bin.storeIndex(bin.loadIndex() + weightOf(tokenOf(rank)));
        });
        Values found = b.fold(
            1, digits, 1, {Index(digits - 1).get(b), missing.get(b)},
            [&](Index, const Values &search) {
              Index digit = b.index(search[0]), left = b.index(search[1]);
              Index weight = (histogram + digit).loadIndex();
              Value passes = weight < left;
              return Values{b.select(passes, digit - 1, digit).get(b),
                            b.select(passes, left - weight, left).get(b)};
            });
        return Values{filter(candidates, count,
                             [&](Index rank) {
                               return digitOf(rank) == b.index(found[0]);
                             }),
                      found[1]};
      });
  return candidates.loadIndex();
}

/// Gives the tokens from `lowestRank` up their weights, and returns the sum.
Index Request::weigh(Index lowestRank,
                     function_ref<Lanes(Index, int64_t)> weightsAt) {
  b.forEachVector(tokens, [&](Index token, int64_t lanes) {
    Lanes stays = Lanes::of(b, lanes, lowestRank) <=
                  Lanes(b, (ranks + token).load(lanes));
    (weights + token).store(select(stays, weightsAt(token, lanes), 0).get());
  });
  return sum(tokens,
             [&](Index token) { return (weights + token).loadIndex(); });
}

Index Request::draw(const Lanes &largest, const Lanes &temperature) {
  auto choose = [&](Value condition, function_ref<Index()> then,
                    Index otherwise) {
    return b.index(b.choose(
                        condition, [&] { return Values{then().get(b)}; },
                        [&] { return Values{otherwise.get(b)}; })
                       .front());
  };
  Index topK = parameter(op.getTopK()).firstIndex();
  Index lowest = choose(
      b.both(0 < topK, topK < tokens),
      [&] {
        return findLast(topK, [&](Index) { return b.index(Index(1).get(b)); });
      },
      0);
  Index total = weigh(lowest, [&](Index token, int64_t lanes) {
    Lanes scaled =
        (loadWidened(b, logits + token, lanes) - largest.repeat(lanes)) /
        temperature.repeat(lanes);
    return (applyRoutine(Routine::Exp, scaled) * fullWeight).to(b.getI64Type());
  });

  Lanes topP = parameter(op.getTopP());
  total =
      choose((topP < 1).first(),
             [&] {
               Lanes share = (topP * 0x1p32).to(b.getI64Type()).toUnsigned(128);
               Lanes target =
                   (one(total).toUnsigned(128) * share + 0xFFFFFFFF) >> 32;
               Index last = findLast(
                   max(target.toUnsigned(64).firstIndex(), 1),
                   [&](Index token) { return (weights + token).loadIndex(); });
               return weigh(last, [&](Index token, int64_t lanes) {
                 return Lanes(b, (weights + token).load(lanes));
               });
             },
             total);

  Lanes random = philox(parameter(op.getSeeds()), parameter(op.getPositions()));
  Index point = (random.toUnsigned(128) * one(total).toUnsigned(128) >> 64)
                    .toUnsigned(64)
                    .firstIndex();
  Values passed =
      b.fold(0, tokens, 1, {Index(0).get(b), Index(0).get(b)},
             [&](Index token, const Values &state) {
               Index reach = b.index(state[1]) + (weights + token).loadIndex();
               return Values{
                   (b.index(state[0]) + b.select(reach <= point, 1, 0)).get(b),
                   reach.get(b)};
             });
  return b.index(passed.front());
}

void Request::emit() {
  auto bitsOf = [](const Lanes &value) { return value.bits().firstIndex(); };
  Index first = rankTokens();
  Lanes largest = loadWidened(b, logits + first, 1);
  Lanes temperature = parameter(op.getTemperature()),
        topP = parameter(op.getTopP());
  Lanes topK = parameter(op.getTopK());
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

  Pointer result = b.inspect(op.getOut()).first + number;
  b.when(
      draws.first(), [&] { result.storeIndex(draw(largest, temperature)); },
      [&] { result.storeIndex(first); });
}

void emitSampler(CpuEmitter &b, DrawOp op) {
  Index tokens = b.dim(op.getLogits(), 1);
  b.require(b.both(0 < tokens, tokens <= maxTokens),
            "logits has %d columns, but needs 1 to %d", {tokens, maxTokens});
  Index bytes = Request::getScratchBytes(tokens);
  b.withScratch(b.threadCount() * bytes, [&](Pointer scratch) {
    b.parallel(b.dim(op.getLogits(), 0), tokens * 8,
               [&](Index number, Index thread) {
                 Request(b, op, number, scratch + thread * bytes).emit();
               });
  });
}

} // namespace mc2
