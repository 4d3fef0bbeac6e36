#include "compiler/backends/cpu/sampler/Sampler.h"

#include "compiler/numerics/Sampling.h"

using namespace mlir;
using namespace mc2::sampling;

namespace mc2::cpu {

static constexpr int64_t digitBits = 8, digits = 1 << digitBits;

namespace {

class Request {
public:
  Request(CpuEmitter &b, kernel::SampleOp op, Index number, Pointer scratch)
      : b(b), op(op), number(number), tokens(b.dim(op.getLogits(), 1)),
        logits(b.inspect(op.getLogits()).rows()[number]),
        ranks(scratch.as(b.getIndexType())), weights(ranks + tokens),
        candidates(weights + tokens), histogram(candidates + tokens) {}

  static Index getScratchBytes(Index tokens) {
    return roundUp((3 * tokens + digits) * sizeof(int64_t), 64);
  }
  void emit();

private:
  Lanes one(Index value) { return Lanes::of(b, 1, value); }

  Index rankAll();
  Index findLast(Index target, function_ref<Index(Index token)> weightOf);
  Index weigh(Index lowestRank, function_ref<Lanes(Index, int64_t)> weightsAt);
  Index draw(SampleRequest &request);

  CpuEmitter &b;
  kernel::SampleOp op;
  Index number, tokens;
  Pointer logits, ranks, weights, candidates, histogram;
};

} // namespace

/// Returns the token of the highest rank.
Index Request::rankAll() {
  b.forEachVector(tokens, [&](Index token, int64_t lanes) {
    (ranks + token)
        .store(rankTokens(loadWidened(b, logits + token, lanes), token).get());
  });
  return tokenOf(b.foldIndex(tokens, 0, [&](Index token, Index top) {
    return max(top, (ranks + token).loadIndex());
  }));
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
  return b.foldIndex(tokens, 0, [&](Index token, Index sum) {
    return sum + (weights + token).loadIndex();
  });
}

Index Request::draw(SampleRequest &request) {
  Index topK = request.topK();
  Index lowest = b.chooseIndex(
      b.both(0 < topK, topK < tokens),
      [&] {
        return findLast(topK, [&](Index) { return b.index(Index(1).get(b)); });
      },
      0);
  Index total = weigh(lowest, [&](Index token, int64_t lanes) {
    return request.weigh(loadWidened(b, logits + token, lanes));
  });
  auto keepTopP = [&] {
    Index last = findLast(request.topPWeight(total), [&](Index token) {
      return (weights + token).loadIndex();
    });
    return weigh(last, [&](Index token, int64_t lanes) {
      return Lanes(b, (weights + token).load(lanes));
    });
  };
  Index point =
      request.drawPoint(b.chooseIndex(request.hasTopP(), keepTopP, total));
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
  Index first = rankAll();
  SampleRequest request(b, op, number, loadWidened(b, logits + first, 1));
  Pointer result = b.inspect(op.getOut()).first + number;
  b.when(
      request.check(), [&] { result.storeIndex(draw(request)); },
      [&] { result.storeIndex(first); });
}

void emitSampler(CpuEmitter &b, kernel::SampleOp op) {
  Index tokens = b.dim(op.getLogits(), 1);
  Index bytes = Request::getScratchBytes(tokens);
  b.withScratch(b.threadCount() * bytes, [&](Pointer scratch) {
    b.parallel(b.dim(op.getLogits(), 0), tokens * 8,
               [&](Index number, Index thread) {
                 Request(b, op, number, scratch + thread * bytes).emit();
               });
  });
}

} // namespace mc2::cpu
