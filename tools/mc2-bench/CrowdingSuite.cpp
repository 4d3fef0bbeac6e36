#include "mc2_ops.h"
#include "runtime/support/Error.h"
#include "tools/common/ShardedCall.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Suites.h"

namespace mc2::bench {

using namespace harness;
using namespace runtime;

void runCrowdingSuite(const SuiteOptions &options) {
  constexpr int64_t rows = 32, width = 4096;
  Tensor x = sample(1, MC2_F32, {rows, width}),
         w = sample(2, MC2_F32, {width, width});
  std::string expected;
  auto time = [&](const std::string &op, int ranks, int threads) {
    ShardedCall call(Library::of(mc2_ops_library),
                     {.op = op,
                      .arguments = {{"x", x}, {"w", w}},
                      .ranks = ranks,
                      .options = {.threads = threads},
                      .repeat = 21});
    call.run();
    std::string actual = digest(call.results().front().tensor);
    if (!expected.empty() && actual != expected)
      fail(MC2_SYSTEM_ERROR, "{} on {} ranks gives other bits than before", op,
           ranks);
    expected = actual;
    return call.seconds();
  };

  fmt::print(
      options.notes(),
      "8 ranks of 2 threads, against 2 ranks of 1; medians of {} rounds.\n",
      options.rounds());
  Report report({"2 ranks"}, options.json);
  for (std::string op :
       {"matmul_all_reduce", "matmul_reduce_scatter", "all_gather_matmul"}) {
    Times crowded, control, roomy;
    for (int round = 0; round < options.rounds(); ++round) {
      crowded.push_back(time(op, 8, 2));
      roomy.push_back(time(op, 2, 1));
      control.push_back(time(op, 8, 2));
    }
    report.add(fmt::format("{} {}x{}x{}", op, rows, width, width), crowded,
               control, {roomy});
  }
  report.finish();
}

} // namespace mc2::bench
