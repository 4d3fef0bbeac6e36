// A training step against stock PyTorch's. train_suite.py runs both sides.
#include "runtime/settings/Settings.h"
#include "tools/mc2-bench/PyTorch.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Suites.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace mc2::bench {

void runTrainSuite(const SuiteOptions &options) {
  PyTorch script("train_suite.py");
  fmt::print(options.notes(),
             "SmolLM2-135M in f32 with AdamW; mc2 on {}, PyTorch {}.\n",
             runtime::targetInEffect(), script.version());
  Report report({"PyTorch"}, options.json);
  std::string peaks;
  std::array lengths{128, 512};
  for (int length : std::span(lengths).first(options.isQuick ? 1 : 2))
    for (int ranks : {1, 2}) {
      nlohmann::json sides = script.ask({{"length", length},
                                         {"ranks", ranks},
                                         {"is_quick", options.isQuick}});
      std::string name =
          fmt::format("step, samples of {} ranks={}{}", length, ranks,
                      options.isQuick ? ", one layer" : "");
      report.add(name, sides["ours"]["seconds"].get<Times>(), {},
                 {sides["peer"]["seconds"].get<Times>()});
      double ours = sides["ours"]["peak"], peer = sides["peer"]["peak"];
      peaks += fmt::format("{}: a rank's peak is {:.0f} MB, {:.2f} times "
                           "PyTorch's.\n",
                           name, ours, ours / peer);
    }
  report.finish();
  fmt::print(options.notes(), "{}", peaks);
}

} // namespace mc2::bench
