// What a call costs beside its arithmetic.
#include "mc2_ops.h"
#include "runtime/support/Error.h"
#include "tools/mc2-bench/Operands.h"
#include "tools/mc2-bench/PyTorch.h"
#include "tools/mc2-bench/Report.h"

#include <nlohmann/json.hpp>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

static constexpr int64_t side = 8;

/// Through the public interface, which finds the op by its name each time.
static std::function<void()> prepareFromC(const Matmul &problem,
                                          const Tensor &y) {
  return [x = problem.x.view(), w = problem.w.view(), out = y.view()] {
    if (mc2_status status = mc2_ops_matmul(&x, &w, nullptr, nullptr, &out))
      fail(status, "{}", mc2_last_error());
  };
}

void runCallsSuite(const SuiteOptions &options) {
  PyTorch script("calls_suite.py");
  fmt::print(options.notes(),
             "A matmul of {0}x{0}x{0} in f32; oneDNN {1}, PyTorch {2}; medians "
             "of {3} rounds.\n",
             side, oneDnn().version, script.version(), options.rounds());
  Report report({"oneDNN", "PyTorch"}, options.json);

  Matmul problem{sample(1, MC2_F32, {side, side}),
                 sample(2, MC2_F32, {side, side}), 1, Layout::KByN};
  Tensor ourY(MC2_F32, {side, side}), theirY(MC2_F32, {side, side});
  std::function<void()> ours = prepareFromC(problem, ourY),
                        peer = oneDnn().prepare(problem, theirY);
  ours();
  checkResult("mc2", problem, ourY);
  peer();
  checkResult("oneDNN", problem, theirY);
  std::vector<Times> times =
      timeInterleaved(std::array{ours, ours, peer}, options.rounds());
  report.add("call from C", times[0], times[1], {times[2], {}});

  for (const nlohmann::json &each :
       script.ask({{"side", side}, {"rounds", options.rounds()}}))
    report.add(each["case"], each["ours"].get<Times>(),
               each["control"].get<Times>(), {{}, each["peer"].get<Times>()});
  report.finish();
}

} // namespace mc2::bench
