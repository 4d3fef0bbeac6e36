#include "test/support/RunOp.h"

#include "runtime/threads/Cpu.h"

#include <fmt/format.h>
#include <numeric>

namespace mc2::test {

using namespace runtime;

const char *nameOf(Op op) {
  constexpr std::array names{"matmul", "matmul_all_reduce",
                             "matmul_reduce_scatter", "all_gather_matmul"};
  return names[static_cast<size_t>(op)];
}

const Library &bundledOps() {
  static const Library &library = Library::open(MC2_OPS_LIBRARY);
  return library;
}

std::ostream &operator<<(std::ostream &out, const Conditions &conditions) {
  return out << fmt::format("{} on {}, {} ranks split [{}], {} threads, {} MB, "
                            "weights {}, {} servers, cuts [{}]",
                            nameOf(conditions.op), conditions.target,
                            conditions.ranks, fmt::join(conditions.split, ","),
                            conditions.threads, conditions.bufferMegabytes,
                            static_cast<int>(conditions.weights),
                            conditions.servers, conditions.cuts);
}

CallOptions optionsFor(std::string_view target, int threads) {
  if (target == "avx512_fma")
    return {.threads = threads, .target = "avx512", .useDotProducts = false};
  return {.threads = threads, .target = target};
}

void skipUnlessSupported(std::string_view target) {
  if (!std::ranges::count(supportedTargets(), optionsFor(target).target))
    GTEST_SKIP() << "this CPU lacks " << target;
}

void OnEachTarget::SetUp() { skipUnlessSupported(GetParam()); }

int64_t splitSize(Op op, const Problem &problem) {
  return op == Op::Matmul      ? problem.w.columns
         : op == Op::AllGather ? problem.x.rows
                               : problem.x.columns;
}

std::vector<int64_t> evenSplit(int64_t size, int ranks) {
  std::vector<int64_t> split(ranks, size / ranks);
  for (int64_t rank = 0; rank < size % ranks; ++rank)
    ++split[rank];
  return split;
}

std::vector<int64_t> unevenSplit(int64_t size, int ranks,
                                 std::mt19937 &random) {
  std::vector<int64_t> split{size};
  while (std::ssize(split) < ranks - 1) {
    auto part = split.begin() + random() % split.size();
    // Every other cut is short, which puts several ranks within one leaf.
    int64_t cut =
        random() % (std::min<int64_t>(*part, random() % 2 ? 20 : *part) + 1);
    *part -= cut;
    split.insert(part + 1, cut);
  }
  if (ranks > 1)
    split.insert(split.begin() + random() % ranks, 0);
  return split;
}

Conditions randomConditions(std::string target, const Problem &problem,
                            std::mt19937 &random) {
  Conditions conditions{.op = allOps[random() % allOps.size()],
                        .target = std::move(target),
                        .ranks = static_cast<int>(3 + random() % 4),
                        .bufferMegabytes = random() % 2 ? 1 : 200,
                        .threads = static_cast<int>(1 + random() % 4),
                        .weights = static_cast<Weights>(random() % 3)};
  if (random() % 2)
    conditions.split = unevenSplit(splitSize(conditions.op, problem),
                                   conditions.ranks, random);
  return conditions;
}

namespace {

struct Range {
  int64_t begin, size;
};

/// What one rank holds of each dimension.
struct Shard {
  Range xRows, depth, columns, yRows;
};

} // namespace

static Shard findShard(const Problem &problem, const Conditions &conditions,
                       int rank) {
  auto partOf = [&](const std::vector<int64_t> &split) {
    return Range{std::reduce(split.begin(), split.begin() + rank), split[rank]};
  };
  Range own = partOf(
      conditions.split.empty()
          ? evenSplit(splitSize(conditions.op, problem), conditions.ranks)
          : conditions.split);
  Range m{0, problem.x.rows}, k{0, problem.x.columns}, n{0, problem.w.columns};
  if (conditions.op == Op::Matmul)
    return {m, k, own, m};
  if (conditions.op == Op::AllGather)
    return {own, k, partOf(evenSplit(n.size, conditions.ranks)), m};
  return {m, own, n,
          conditions.op == Op::AllReduce
              ? m
              : partOf(evenSplit(m.size, conditions.ranks))};
}

static Matrix runRank(const Problem &problem, const Conditions &conditions,
                      Communicator &comm) {
  Shard shard = findShard(problem, conditions, comm.rank());
  auto cut = [&](const Matrix &matrix, Range rows, Range columns,
                 bool transposed = false) {
    return Buffer(
        problem.type,
        block(matrix, rows.begin, rows.size, columns.begin, columns.size),
        {transposed, conditions.stride});
  };
  Buffer x = cut(problem.x, shard.xRows, shard.depth);
  Buffer w = cut(problem.w, shard.depth, shard.columns,
                 conditions.weights == Weights::ColumnMajor);
  Buffer y(problem.type, Matrix(shard.yRows.size, shard.columns.size, 12345),
           {.stride = conditions.stride});
  std::optional<Buffer> bias, residual, gathered;
  if (problem.bias)
    bias = cut(*problem.bias, {0, 1}, shard.columns).asVector();
  if (problem.residual)
    residual = cut(*problem.residual, shard.yRows, shard.columns);
  auto given = [](std::optional<Buffer> &buffer) {
    return buffer ? &buffer->tensor() : nullptr;
  };
  std::vector<const mc2_tensor *> tensors{&x.tensor(), &w.tensor(), given(bias),
                                          given(residual), &y.tensor()};
  if (conditions.op == Op::AllGather) {
    if (comm.rank() % 2 == 1)
      gathered.emplace(problem.type, problem.x.rows, problem.x.columns);
    tensors.push_back(given(gathered));
  }

  if (conditions.prepare)
    conditions.prepare();
  CallOptions options = optionsFor(conditions.target, conditions.threads);
  std::unique_ptr<mc2_packed> packed;
  if (conditions.weights == Weights::Packed) {
    packed =
        pack(bundledOps(), nameOf(conditions.op), "w", w.tensor(), options);
    w.tensor() = {.packed = packed.get()};
  }
  call(bundledOps(), nameOf(conditions.op), &comm, tensors, options);
  if (conditions.check)
    conditions.check(comm);

  if (gathered)
    EXPECT_TRUE(
        sameBits(gathered->read(), Buffer(problem.type, problem.x).read()))
        << "gathered, " << conditions;
  return y.read();
}

Matrix run(const Problem &problem, const Conditions &conditions) {
  std::vector<Matrix> parts(conditions.ranks);
  Settings settings =
      conditions.cuts.empty()
          ? testSettings(conditions.bufferMegabytes)
          : retrySettings(
                {"MC2_CUT_LINKS=" + conditions.cuts,
                 "HCCL_OP_RETRY_PARAMS=MaxCnt:10,HoldTime:0,IntervalTime:0"});
  onServers(conditions.ranks, conditions.servers, settings,
            [&](Communicator &comm) {
              comm.setLevel(conditions.level);
              parts[comm.rank()] = runRank(problem, conditions, comm);
            });
  Matrix y(problem.x.rows, problem.w.columns);
  for (int rank = 0; rank < conditions.ranks; ++rank) {
    Shard shard = findShard(problem, conditions, rank);
    paste(y, shard.yRows.begin, shard.columns.begin, parts[rank]);
    if (conditions.op == Op::AllReduce)
      EXPECT_TRUE(sameBits(parts[rank], parts[0]))
          << "rank " << rank << ", " << conditions;
  }
  return y;
}

} // namespace mc2::test
