#include "mc2_ops.h"
#include "runtime/kernel/Call.h"
#include "runtime/settings/Settings.h"
#include "runtime/support/DType.h"
#include "runtime/support/Error.h"
#include "tools/mc2-bench/Peers.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Suites.h"

#include <cmath>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

static std::function<void()> prepareOurs(const Matmul &problem,
                                         const Tensor &y) {
  const Library &library = Library::of(mc2_ops_library);
  CallOptions options{.threads = problem.threads};
  std::shared_ptr<mc2_packed> packed =
      pack(library, "matmul", "w", problem.w.view(), options);
  return [&library, options, packed, x = problem.x.view(), out = y.view()] {
    mc2_tensor w{.packed = packed.get()};
    call(library, "matmul", nullptr,
         std::array<const mc2_tensor *, 5>{&x, &w, nullptr, nullptr, &out},
         options);
  };
}

/// Compares a spread of elements with sums in f64: a wrong result has no speed.
static void checkResult(std::string_view contender, const Matmul &problem,
                        const Tensor &y) {
  int64_t depth = problem.w.shape()[0], columns = problem.w.shape()[1];
  int64_t count = elementCount(y.shape());
  for (int64_t index = count - 1; index >= 0; index -= count / 509 + 1) {
    double sum = 0, magnitude = 0;
    for (int64_t k = 0; k < depth; ++k) {
      double term = double{problem.x.get(index / columns * depth + k)} *
                    problem.w.get(k * columns + index % columns);
      sum += term;
      magnitude += std::abs(term);
    }
    double tolerance =
        1e-5 * magnitude + (y.type() == MC2_F32 ? 0 : std::abs(sum) / 128);
    if (!(std::abs(y.get(index) - sum) <= tolerance))
      fail(MC2_SYSTEM_ERROR, "{} gives {} for element {}, which is {}",
           contender, y.get(index), index, sum);
  }
}

static void runCase(const Matmul &problem, std::span<const Peer> peers,
                    int rounds, Report &report) {
  Shape shape{problem.x.shape()[0], problem.w.shape()[1]};
  std::vector<Tensor> results;
  std::vector<std::function<void()>> contenders;
  auto enter = [&](const Peer &peer) -> std::optional<size_t> {
    const Tensor &y = results.emplace_back(problem.x.type(), shape);
    std::function<void()> run = peer.prepare(problem, y);
    if (!run)
      return std::nullopt;
    run();
    checkResult(peer.name, problem, y);
    contenders.push_back(run);
    return contenders.size() - 1;
  };
  Peer ours{"mc2", "", prepareOurs};
  enter(ours);
  enter(ours);
  std::vector<std::optional<size_t>> places;
  for (const Peer &peer : peers)
    places.push_back(enter(peer));

  std::vector<Times> times = timeInterleaved(contenders, rounds), peerTimes;
  peerTimes.reserve(places.size());
  for (std::optional<size_t> place : places)
    peerTimes.push_back(place ? times[*place] : Times());
  report.add(fmt::format("matmul {}x{}x{} {} threads={}", shape[0],
                         problem.w.shape()[0], shape[1],
                         nameOf(problem.x.type()), problem.threads),
             times[0], times[1], peerTimes);
}

void runMatmulSuite(const SuiteOptions &options) {
  constexpr int64_t depth = 2048, columns = 4096;
  std::array peers{oneDnn(), openBlas()};
  std::vector<std::string> names;
  std::string versions;
  for (const Peer &peer : peers) {
    names.push_back(peer.name);
    versions += fmt::format(", {} {}", peer.name, peer.version);
  }
  fmt::print(options.json ? stderr : stdout,
             "mc2 on {}{}; medians of {} rounds; shapes are MxKxN.\n",
             targetInEffect(), versions, options.rounds());

  Report report(names, options.json);
  for (mc2_dtype type : {MC2_F32, MC2_BF16}) {
    Tensor w = sample(2, type, {depth, columns});
    for (int threads : {1, 2})
      for (int64_t rows : {1, 8, 32, 512})
        runCase({sample(1, type, {rows, depth}), w, threads}, peers,
                options.rounds(), report);
  }
  report.finish();
}

} // namespace mc2::bench
