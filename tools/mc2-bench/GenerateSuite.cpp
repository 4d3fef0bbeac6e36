// mc2-generate's step against llama.cpp. generate_suite.py runs all sides.
#include "runtime/settings/Settings.h"
#include "runtime/support/Error.h"
#include "tools/common/Pattern.h"
#include "tools/mc2-bench/PyTorch.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Roofline.h"
#include "tools/mc2-bench/Suites.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <regex>

namespace mc2::bench {

static constexpr std::array models{"135M", "0.5B"};
static constexpr std::array formats{"f32", "bf16", "int8", "int4"};

static bool isWanted(const SuiteOptions &options, const std::string &name) {
  if (options.only.empty())
    return !options.isQuick || name == "135M int4";
  return std::regex_search(name, harness::parsePattern(options.only));
}

static void timeCases(PyTorch &script, const SuiteOptions &options,
                      const char *model, const char *weights, Report &report) {
  bool isLarge = model != models.front();
  for (const nlohmann::json &each :
       script.ask({{"measure", "times"},
                   {"model", model},
                   {"weights", weights},
                   {"rounds", isLarge || options.isQuick ? 3 : 5},
                   {"is_quick", options.isQuick}}))
    for (auto [side, ranks] : {std::pair("ours", 1), {"two ranks", 2}})
      report.add(fmt::format("{} {} {} ranks={}", model, weights,
                             each["case"].get<std::string>(), ranks),
                 each[side].get<Times>(),
                 ranks == 1 ? each.value("control", Times()) : Times(),
                 {each.value("peer", Times())});
}

static void describeStart(PyTorch &script, const SuiteOptions &options,
                          const char *model, const char *weights) {
  nlohmann::json runs = script.ask(
      {{"measure", "start"}, {"model", model}, {"weights", weights}});
  for (const auto &[state, run] : runs.items())
    fmt::print(options.notes(),
               "{} {}, {} cache: first token {:.2f} s after the imports; peak "
               "memory beyond them {:.0f} MB, {:.2f} times the weights and "
               "the cache.\n",
               model, weights, state, run["seconds"].get<double>(),
               run["peak"].get<double>(),
               run["peak"].get<double>() / run["needed"].get<double>());
}

static void compareWithGenerate(PyTorch &script, const SuiteOptions &options,
                                const char *weights) {
  nlohmann::json times = script.ask({{"measure", "compiled"},
                                     {"weights", weights},
                                     {"rounds", options.rounds()}});
  double step = times["step"];
  fmt::print(options.notes(),
             "model.generate under torch.compile in {}, against mc2-generate's "
             "{:.2f} ms: {:.2f} times the speed with a dynamic cache, {:.2f} "
             "with a static one.\n",
             weights, 1e3 * step, step / times["dynamic"].get<double>(),
             step / times["static"].get<double>());
}

static void requireCase(const SuiteOptions &options) {
  for (const char *weights : formats)
    for (const char *model : models)
      for (const char *prefix : {"", "start "})
        if (isWanted(options, fmt::format("{}{} {}", prefix, model, weights)))
          return;
  if (!isWanted(options, "compiled f32") && !isWanted(options, "compiled bf16"))
    runtime::reject("'{}' is in the name of no case; names are like '135M "
                    "int4', 'start 0.5B f32' and 'compiled bf16'",
                    options.only);
}

void runGenerateSuite(const SuiteOptions &options) {
  requireCase(options);
  PyTorch script("generate_suite.py");
  fmt::print(options.notes(),
             "mc2 on {}, on 2 cores, which read {:.1f} GB/s; the milliseconds "
             "of a step. LLAMA_CPP names the peer's source tree.\n",
             runtime::targetInEffect(), Roofline(2).bytesPerSecond(2) / 1e9);
  Report report({"llama.cpp"}, options.json);
  for (const char *model : models)
    for (const char *weights : formats)
      if (isWanted(options, fmt::format("{} {}", model, weights)))
        timeCases(script, options, model, weights, report);
  report.finish();
  for (const char *model : models)
    for (const char *weights : formats)
      if (isWanted(options, fmt::format("start {} {}", model, weights)))
        describeStart(script, options, model, weights);
  for (const char *weights : std::span(formats).first(2))
    if (isWanted(options, fmt::format("compiled {}", weights)))
      compareWithGenerate(script, options, weights);
}

} // namespace mc2::bench
