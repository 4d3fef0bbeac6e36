// A mixture-of-experts layer. Both sides run in Python, in moe_suite.py.
#include "runtime/settings/Settings.h"
#include "tools/mc2-bench/PyTorch.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Suites.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace mc2::bench {

void runMoeSuite(const SuiteOptions &options) {
  PyTorch script("moe_suite.py");
  fmt::print(options.notes(),
             "Top-4 of 16 experts on 2 ranks; mc2 on {} with packed weights, "
             "PyTorch {}; medians of {} rounds.\n",
             runtime::targetInEffect(), script.version(), options.rounds());
  Report report({"gloo"}, options.json);
  std::vector<int> tokens{8, 64, 512};
  std::vector<std::string> types{"f32", "bf16"};
  if (options.isQuick) {
    tokens.resize(1);
    types.resize(1);
  }
  for (const std::string &type : types)
    for (const nlohmann::json &each :
         script.ask({{"dtype", type},
                     {"tokens", tokens},
                     {"rounds", options.rounds()}}))
      report.add(
          fmt::format("moe {} tokens={}", type, each["tokens"].get<int>()),
          each["ours"].get<Times>(), each["control"].get<Times>(),
          {each["peer"].get<Times>()});
  report.finish();
}

} // namespace mc2::bench
