// Ten times the work, on operands that no cache holds.
#include "runtime/kernel/Context.h"
#include "tools/mc2-bench/Operands.h"
#include "tools/mc2-bench/Report.h"

namespace mc2::bench {

using namespace harness;
using namespace runtime;

static std::function<void()> prepareChecked(int64_t rows, int64_t depth,
                                            int64_t columns) {
  Matmul problem{sample(1, MC2_F32, {rows, depth}),
                 sample(2, MC2_F32, {depth, columns}), 1};
  Tensor y(MC2_F32, {rows, columns});
  std::function<void()> call = ourselves().prepare(problem, y);
  call();
  checkResult("mc2", problem, y);
  return [call, x = problem.x, y] { call(); };
}

static std::function<void()> repeated(const std::function<void()> &call,
                                      int times) {
  return [=] {
    for (int done = 0; done < times; ++done)
      call();
  };
}

void runScalingSuite(const SuiteOptions &options) {
  fmt::print(options.notes(),
             "A matmul in f32 on one thread, against ten of a tenth of its "
             "size; medians of {} rounds.\n",
             options.rounds());
  Report report({"10 tenths"}, options.json);
  auto compare = [&](const std::string &name,
                     const std::function<void()> &whole,
                     const std::function<void()> &tenth) {
    std::vector<Times> times =
        timeInterleaved(std::array{whole, whole, tenth}, options.rounds());
    for (double &seconds : times[2])
      seconds *= 10;
    report.add(name, times[0], times[1], {times[2]});
  };
  // A tenth has 128 MB of x, or of weights.
  int64_t many = options.isQuick ? 1024 : 8192;
  compare(fmt::format("M: {}x4096x64", 10 * many),
          prepareChecked(10 * many, 4096, 64), prepareChecked(many, 4096, 64));
  std::function<void()> tenth = prepareChecked(16, many, 4096);
  compare(fmt::format("K: 16x{}x4096", 10 * many),
          prepareChecked(16, 10 * many, 4096), tenth);
  compare(fmt::format("calls: 10 of 16x{}x4096", many), repeated(tenth, 10),
          tenth);
  report.finish();
  fmt::print(options.notes(), "All these calls took {:.1f} MB of scratch.\n",
             Context::ofThisThread().workspace().reservedBytes() / 1e6);
}

} // namespace mc2::bench
