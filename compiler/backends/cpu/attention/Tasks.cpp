#include "compiler/backends/cpu/attention/Tasks.h"

using namespace mlir;

namespace mc2::cpu {

/// An entry of the list has a first row and a number of rows.
static constexpr int64_t entrySize = 2;

AttentionTasks::AttentionTasks(CpuEmitter &b, kernel::AttentionOp op,
                               int64_t blockRows)
    : b(b), op(op), sequences(b.dim(op.getQ(), 0)), groups(b.dim(op.getK(), 1)),
      sequenceRows(b.dim(op.getQ(), 1) / groups * b.dim(op.getQ(), 2)) {
  Value zero = Index(0).get(b);
  Values found =
      foldRuns({zero, zero}, [&](Index, Index rows, const Values &known) {
        return Values{(b.index(known[0]) + 1).get(b),
                      max(b.index(known[1]), rows).get(b)};
      });
  Index runs = b.index(found[0]), longest = b.index(found[1]);
  // With few runs, threads share out a run's rows as well.
  Index parts =
      max(ceilDiv(longest, blockRows), ceilDiv(b.threadCount(), runs * groups));
  mostRows = min(roundUp(ceilDiv(longest, parts), b.tile.rows), longest);
}

Values AttentionTasks::foldRuns(
    Values initial, function_ref<Values(Index, Index, const Values &)> body) {
  auto requestOf = [&](Index sequence) {
    if (!op.getTable())
      return sequence;
    return b.inspect(op.getRequests()).at(sequence).loadIndex();
  };
  // The last value is the sequence with which the run began.
  initial.push_back(Index(0).get(b));
  auto visit = [&](Index sequence, const Values &known) {
    Index next = min(sequence + 1, sequences - 1);
    Value goesOn =
        b.both(sequence < next, requestOf(next) == requestOf(sequence));
    auto finishRun = [&] {
      Values carried = known;
      Index first = b.index(carried.pop_back_val());
      carried = body(first * sequenceRows,
                     (sequence + 1 - first) * sequenceRows, carried);
      carried.push_back(next.get(b));
      return carried;
    };
    return b.choose(goesOn, [&] { return known; }, finishRun);
  };
  Values results = b.fold(0, sequences, 1, initial, visit);
  results.pop_back();
  return results;
}

Index AttentionTasks::getListBytes() const {
  Index most = sequences + sequences * sequenceRows / mostRows;
  return most * (entrySize * int64_t{sizeof(int64_t)});
}

Index AttentionTasks::list(Pointer memory) {
  auto add = [&](Index first, Index rows, const Values &known) {
    return b.fold(0, rows, mostRows, known, [&](Index row, const Values &used) {
      Index place = b.index(used.front());
      Pointer entry = memory.as(b.getIndexType()) + place * entrySize;
      entry.storeIndex(first + row);
      (entry + 1).storeIndex(min(mostRows, rows - row));
      return Values{(place + 1).get(b)};
    });
  };
  entries = b.index(foldRuns({Index(0).get(b)}, add).front());
  return groups * entries;
}

/// Late queries see the most keys, so they go first.
AttentionTasks::Task AttentionTasks::get(Pointer memory, Index number) const {
  Index place = entries - 1 - number % entries;
  Pointer entry = memory.as(b.getIndexType()) + place * entrySize;
  return {number / entries, entry.loadIndex(), (entry + 1).loadIndex()};
}

} // namespace mc2::cpu
