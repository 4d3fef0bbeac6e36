#include "mc2_ops.h"
#include "mc2_unrestartable_ops.h"
#include "runtime/comm/collectives/Collectives.h"
#include "runtime/kernel/Call.h"
#include "tools/common/RankProcesses.h"
#include "tools/common/Tensor.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/SlowLink.h"
#include "tools/mc2-bench/Suites.h"

#include <future>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

namespace {

constexpr int ranks = 2;
/// A layer is narrow x wide or wide x narrow, and the wide side is sharded.
struct Sizes {
  int64_t rows, wide, narrow;
};

/// The second sends twice the bytes for its work, and so needs a faster link
/// and more of the cores to serve it. The third has few tiles. --quick takes
/// the first.
constexpr std::array linkSizes{Sizes{1024, 8192, 2048}, Sizes{4096, 4096, 1024},
                               Sizes{512, 4096, 1024}};
constexpr std::array fullSpeedSizes{Sizes{2, 4096, 1024},
                                    Sizes{256, 4096, 1024}};

struct FusedOp {
  const char *name, *collective;
  bool gathers, scatters;
};

constexpr std::array fusedOps{
    FusedOp{"matmul_all_reduce", "all_reduce", false, false},
    FusedOp{"matmul_reduce_scatter", "reduce_scatter", false, true},
    FusedOp{"all_gather_matmul", "all_gather", true, false}};

/// One rank's tensors, and the ways to compute on them.
class Layer {
public:
  /// `clearText` has the same ranks as `comm`, and no encryption.
  Layer(Communicator &comm, Communicator &clearText, const FusedOp &op,
        Sizes sizes)
      : comm(comm), clearText(clearText), op(op), rows(sizes.rows),
        depth(op.gathers ? sizes.narrow : sizes.wide / ranks),
        columns(op.gathers ? sizes.wide / ranks : sizes.narrow),
        x(sample(comm.rank() + 1, MC2_F32,
                 {op.gathers ? rows / ranks : rows, depth})),
        between(MC2_F32, {rows, sizes.narrow}),
        y(MC2_F32, {op.scatters ? rows / ranks : rows, columns}),
        packed(pack(ours, op.name, "w",
                    sample(9, MC2_F32, {depth, columns}).view())) {}

  std::string name() const {
    return fmt::format("{} {}x{}x{}", op.name, rows,
                       depth * (op.gathers ? 1 : ranks),
                       columns * (op.gathers ? ranks : 1));
  }

  void fused() { multiply(comm, ours, op.name, x, y); }
  void unencrypted() { multiply(clearText, ours, op.name, x, y); }
  void unrestartable() {
    multiply(comm, Library::of(mc2_unrestartable_ops_library), op.name, x, y);
  }
  void compute() {
    multiply(comm, ours, "matmul", op.gathers ? between : x,
             op.gathers ? y : between);
  }
  void transfer() {
    mc2_tensor from = (op.gathers ? x : between).view(),
               to = (op.gathers ? between : y).view();
    call(ours, op.collective, &comm,
         std::array<const mc2_tensor *, 2>{&from, &to}, oneThread);
  }
  void inTurn() {
    op.gathers ? transfer() : compute();
    op.gathers ? compute() : transfer();
  }

  /// Over both directions.
  int64_t bytesOnTheLink() const {
    return between.bytes() * (op.gathers || op.scatters ? 1 : 2);
  }

  /// The ranks hold the halves of the tree, so all ways give the same bits.
  void check() {
    std::string expected;
    for (auto way : {&Layer::inTurn, &Layer::fused, &Layer::unrestartable,
                     &Layer::unencrypted}) {
      std::fill_n(y.data(), y.bytes(), std::byte());
      (this->*way)();
      if (!expected.empty() && digest(y) != expected)
        fail(MC2_SYSTEM_ERROR, "{} gives other bits than its two halves",
             op.name);
      expected = digest(y);
    }
  }

  std::vector<Times> time(std::initializer_list<void (Layer::*)()> ways,
                          int rounds,
                          const std::function<void()> &beforeRound = {}) {
    std::vector<std::function<void()>> contenders;
    for (auto way : ways)
      contenders.emplace_back([this, way] { (this->*way)(); });
    return timeTogether(comm, contenders, rounds, beforeRound);
  }

private:
  void multiply(Communicator &group, const Library &library,
                std::string_view name, const Tensor &lhs, const Tensor &out) {
    mc2_tensor from = lhs.view(), w{.packed = packed.get()}, to = out.view();
    std::array<const mc2_tensor *, 6> tensors{&from,   &w,  nullptr,
                                              nullptr, &to, nullptr};
    call(library, name, &group,
         std::span(tensors).first(library.find(name).parameters.size()),
         oneThread);
  }

  static constexpr CallOptions oneThread{.threads = 1};
  const Library &ours = Library::of(mc2_ops_library);
  Communicator &comm, &clearText;
  const FusedOp &op;
  int64_t rows, depth, columns;
  Tensor x, between, y;
  std::unique_ptr<mc2_packed> packed;
};

} // namespace

static void
onRanks(bool onTwoServers,
        const std::function<void(Communicator &, Communicator &)> &body) {
  std::string name = uniqueJobName();
  std::array<std::future<void>, ranks> threads;
  for (int rank = 0; rank < ranks; ++rank)
    threads[rank] = std::async(std::launch::async, [&, rank] {
      Settings settings = loadSettings(
          std::array{fmt::format("MC2_SERVER_ID={}", onTwoServers ? rank : 0),
                     std::string("HCCL_OP_RETRY_ENABLE=L1:1")});
      Communicator comm({name, rank, ranks}, settings);
      settings.encryptsData = false;
      Communicator clearText({name, rank, ranks}, settings);
      body(comm, clearText);
    });
  for (std::future<void> &thread : threads)
    thread.get();
}

/// Returns a line that says how much was hidden, on rank 0.
static std::string runOnSlowLink(Communicator &comm, Communicator &clearText,
                                 const FusedOp &op, Sizes sizes, int rounds,
                                 Report &report) {
  Layer layer(comm, clearText, op, sizes);
  layer.check();
  // In each round anew, because a shared machine's speed drifts.
  std::vector<double> rates;
  auto matchRateToCompute = [&] {
    rates.push_back(static_cast<double>(layer.bytesOnTheLink()) /
                    layer.time({&Layer::compute}, 1)[0][0]);
    if (comm.rank() == 0)
      limitRate(rates.back());
  };
  std::vector<Times> times = layer.time(
      {&Layer::fused, &Layer::fused, &Layer::unrestartable, &Layer::inTurn,
       &Layer::compute, &Layer::transfer, &Layer::unencrypted},
      rounds, matchRateToCompute);
  if (comm.rank() != 0)
    return "";
  report.add(layer.name(), times[0], times[1],
             {times.begin() + 2, times.end()});
  auto percentHidden = [&](const Times &fused) {
    std::vector<double> hidden(rounds);
    for (int round = 0; round < rounds; ++round)
      hidden[round] = (times[3][round] - fused[round]) /
                      std::min(times[4][round], times[5][round]);
    return 100 * median(hidden);
  };
  return fmt::format("{} hides {:.0f}% of the shorter half ({:.0f}% in clear "
                     "text), at {:.0f} MB/s\n",
                     layer.name(), percentHidden(times[0]),
                     percentHidden(times[6]), median(rates) / 1e6);
}

/// On one host, or on a link with no limit.
static void runAtFullSpeed(Communicator &comm, Communicator &clearText,
                           const FusedOp &op, int rounds, Report &report) {
  bool isLink = comm.spansServers();
  for (Sizes sizes : fullSpeedSizes) {
    Layer layer(comm, clearText, op, sizes);
    layer.check();
    std::vector<Times> times =
        layer.time({&Layer::fused, &Layer::fused,
                    isLink ? &Layer::unencrypted : &Layer::unrestartable},
                   rounds);
    std::vector<Times> peers(5);
    (isLink ? peers.back() : peers.front()) = times[2];
    if (comm.rank() == 0)
      report.add(layer.name() + (isLink ? " fast link" : " host"), times[0],
                 times[1], peers);
  }
}

void runOverlapSuite(const SuiteOptions &options) {
  // In a child, which has none of the peers' threads.
  runInProcesses(1, [&](Communicator &) {
    enterOwnNetwork();
    std::FILE *notes = options.notes();
    fmt::print(notes,
               "Two ranks, on a fast link, on one as slow as they compute, or "
               "on one host; "
               "medians of {} rounds.\n",
               options.rounds());
    Report report(
        {"no restart", "in turn", "compute", "transfer", "clear text"},
        options.json);
    std::array<std::string, ranks> summaries;
    onRanks(/*onTwoServers=*/true, [&](Communicator &comm,
                                       Communicator &clearText) {
      for (const FusedOp &op : fusedOps)
        runAtFullSpeed(comm, clearText, op, options.rounds(), report);
      for (const FusedOp &op : fusedOps)
        for (Sizes sizes :
             std::span(linkSizes).first(options.isQuick ? 1 : linkSizes.size()))
          summaries[comm.rank()] += runOnSlowLink(comm, clearText, op, sizes,
                                                  options.rounds(), report);
    });
    onRanks(/*onTwoServers=*/false,
            [&](Communicator &comm, Communicator &clearText) {
              for (const FusedOp &op : fusedOps)
                runAtFullSpeed(comm, clearText, op, options.rounds(), report);
            });
    report.finish();
    fmt::print(notes, "\n{}", summaries.front());
    std::fflush(stdout);
  });
}

} // namespace mc2::bench
