#include "compiler/backends/reference/Kernels.h"
#include "compiler/numerics/Sampling.h"

using namespace mlir;
using namespace mc2::sampling;

namespace mc2::reference {

namespace {

/// The tokens of one request, each with a rank and a weight.
struct Tokens {
  /// Returns the weight of those from the rank `lowest` up.
  Index weightFrom(Index lowest) const {
    return b.foldIndex(count, 0, [&](Index token, Index sum) {
      return sum + weightOf(token, lowest);
    });
  }
  Index weightOf(Index token, Index lowest) const {
    return b.select(lowest <= (ranks + token).loadIndex(),
                    (weights + token).loadIndex(), 0);
  }

  /// Returns the highest rank from which the weights reach `target`. It is
  /// found bit by bit, from the top.
  Index findLowest(Index target) const {
    Values start{Index(0).get(b), Index(int64_t{1} << (rankBits - 1)).get(b)};
    return b.index(
        b.fold(0, rankBits, 1, start, [&](Index, const Values &state) {
          Index found = b.index(state[0]), bit = b.index(state[1]);
          Index next =
              b.select(target <= weightFrom(found + bit), found + bit, found);
          return Values{next.get(b), (bit / 2).get(b)};
        })[0]);
  }

  KernelEmitter &b;
  Index count;
  Pointer logits, ranks, weights;
};

} // namespace

static Index draw(KernelEmitter &b, SampleRequest &request,
                  const Tokens &tokens) {
  // Top-k is top-p with the weight 1 for each token.
  b.loop(tokens.count,
         [&](Index token) { (tokens.weights + token).storeIndex(1); });
  Index topK = request.topK();
  Index lowest = b.chooseIndex(
      b.both(0 < topK, topK < tokens.count),
      [&] { return tokens.findLowest(topK); }, 0);

  b.loop(tokens.count, [&](Index token) {
    (tokens.weights + token)
        .store(request.weigh(loadWidened(b, tokens.logits + token, 1)).get());
  });
  lowest = b.chooseIndex(
      request.hasTopP(),
      [&] {
        return tokens.findLowest(request.topPWeight(tokens.weightFrom(lowest)));
      },
      lowest);

  // The result is the number of tokens that lie wholly before the point.
  Values start{Index(0).get(b),
               request.drawPoint(tokens.weightFrom(lowest)).get(b)};
  return b.index(
      b.fold(0, tokens.count, 1, start, [&](Index token, const Values &state) {
        Index ahead = b.index(state[1]) - tokens.weightOf(token, lowest);
        return Values{(b.index(state[0]) + b.select(0 <= ahead, 1, 0)).get(b),
                      ahead.get(b)};
      })[0]);
}

void emit(KernelEmitter &b, kernel::SampleOp op) {
  Strided logits = b.inspect(op.getLogits());
  Index count = logits.sizes[1];
  forEachTask(
      b, logits.sizes[0], count * rankBits, 2 * count * sizeof(int64_t),
      [&](Index number, Pointer scratch) {
        Pointer ranks = scratch.as(b.getIndexType());
        Tokens tokens{b, count, logits.at(number), ranks, ranks + count};
        Index first =
            tokenOf(b.foldIndex(count, 0, [&](Index token, Index highest) {
              Index rank =
                  rankTokens(loadWidened(b, tokens.logits + token, 1), token)
                      .firstIndex();
              (ranks + token).storeIndex(rank);
              return max(highest, rank);
            }));
        SampleRequest request(b, op, number,
                              loadWidened(b, tokens.logits + first, 1));
        b.inspect(op.getOut())
            .at(number)
            .storeIndex(b.chooseIndex(
                request.check(), [&] { return draw(b, request, tokens); },
                first));
      });
}

} // namespace mc2::reference
