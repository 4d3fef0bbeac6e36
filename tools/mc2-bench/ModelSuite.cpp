// A whole language model. Both sides run in Python, in model_suite.py.
#include "runtime/settings/Settings.h"
#include "tools/mc2-bench/PyTorch.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Suites.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace mc2::bench {

static void timeCases(PyTorch &script, const SuiteOptions &options,
                      const char *type, int ranks, Report &report) {
  nlohmann::json cases = script.ask({{"measure", "times"},
                                     {"dtype", type},
                                     {"ranks", ranks},
                                     {"rounds", options.rounds()},
                                     {"is_quick", options.isQuick}});
  for (const nlohmann::json &each : cases) {
    std::vector<Times> peers(2);
    peers[ranks > 1] = each["peer"].get<Times>();
    report.add(fmt::format("{} {} ranks={}", each["case"].get<std::string>(),
                           type, ranks),
               each["ours"].get<Times>(), each["control"].get<Times>(), peers);
  }
}

static void introduce(const PyTorch &script, const SuiteOptions &options) {
  fmt::print(options.notes(),
             "SmolLM2-135M; mc2 on {}, PyTorch {}; medians "
             "of {} rounds.\n",
             runtime::targetInEffect(), script.version(), options.rounds());
}

void runCompiledSuite(const SuiteOptions &options) {
  PyTorch script("model_suite.py");
  introduce(script, options);
  Report report({"PyTorch", "Inductor"}, options.json);
  std::array types{"f32", "bf16"};
  for (const char *type : std::span(types).first(options.isQuick ? 1 : 2)) {
    fmt::print(stderr, "Compiling the model in {}, which takes minutes.\n",
               type);
    for (const nlohmann::json &each :
         script.ask({{"measure", "compiled"},
                     {"dtype", type},
                     {"rounds", options.rounds()},
                     {"is_quick", options.isQuick}}))
      report.add(fmt::format("{} {} compiled{}",
                             each["case"].get<std::string>(), type,
                             options.isQuick ? ", one layer" : ""),
                 each["ours"].get<Times>(), each["control"].get<Times>(),
                 {each["peer"].get<Times>(), each["inductor"].get<Times>()});
  }
  report.finish();
}

void runModelSuite(const SuiteOptions &options) {
  PyTorch script("model_suite.py");
  introduce(script, options);
  Report report({"PyTorch", "gloo"}, options.json);
  for (int ranks : {1, 2}) {
    timeCases(script, options, "f32", ranks, report);
    if (!options.isQuick)
      timeCases(script, options, "bf16", ranks, report);
  }
  report.finish();
  if (options.isQuick)
    return;
  for (const char *type : {"f32", "bf16"}) {
    nlohmann::json peaks = script.ask({{"measure", "memory"}, {"dtype", type}});
    double stock = peaks["stock"];
    fmt::print(options.notes(),
               "Peak memory in {}: PyTorch {:.0f} MB; after parallelize {:.2f} "
               "times that, and after freeze {:.2f} times.\n",
               type, stock, peaks["parallel"].get<double>() / stock,
               peaks["frozen"].get<double>() / stock);
  }
}

} // namespace mc2::bench
