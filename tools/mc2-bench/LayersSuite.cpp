#include "abi/ElementTypes.h"
#include "mc2_ops.h"
#include "runtime/kernel/Call.h"
#include "runtime/settings/Settings.h"
#include "runtime/support/Error.h"
#include "tools/common/ResultFiles.h"
#include "tools/common/TensorFiles.h"
#include "tools/mc2-bench/PyTorch.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/ScratchFolder.h"
#include "tools/mc2-bench/Suites.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

namespace {

struct Case {
  std::string op, description;
  /// The result is like the first.
  std::vector<std::pair<std::string, Shape>> operands;
  bool isCausal = false;
};

} // namespace

/// A wrong result has no speed.
static void compare(const std::string &name, const Tensor &ours,
                    const Tensor &theirs) {
  double tolerance = ours.type() == MC2_F32 ? 1e-4 : 0.03;
  for (int64_t index = 0, count = elementCount(ours.shape()); index < count;
       ++index)
    if (!(std::abs(ours.get(index) - theirs.get(index)) <=
          tolerance * std::max(1.0F, std::abs(theirs.get(index)))))
      fail(MC2_SYSTEM_ERROR, "{}: element {} is {} in mc2, but {} in PyTorch",
           name, index, ours.get(index), theirs.get(index));
}

static void runCase(const Case &problem, mc2_dtype type, int threads,
                    PyTorch &peer, int rounds, Report &report) {
  std::vector<NamedTensor> given;
  given.reserve(problem.operands.size() + 2);
  for (const auto &[name, shape] : problem.operands)
    given.push_back({name, sample(given.size() + 1, type, shape)});
  ScratchFolder folder;
  saveTensors(folder.path, given);
  peer.ask({{"op", problem.op},
            {"folder", folder.path},
            {"dtype", nameOf(type)},
            {"threads", threads},
            {"causal", problem.isCausal}});

  if (problem.isCausal)
    given.emplace_back("causal", Tensor(MC2_U8, {})).tensor.setInteger(0, 1);
  Tensor y =
      given.emplace_back("y", Tensor(type, problem.operands.front().second))
          .tensor;
  const Library &library = Library::of(mc2_ops_library);
  const Kernel &kernel = library.find(problem.op);
  std::vector<mc2_tensor> views(kernel.parameters.size());
  std::vector<const mc2_tensor *> tensors(views.size());
  for (const auto &[name, tensor] : given) {
    size_t index = kernel.parameterIndex(name);
    tensors[index] = &(views[index] = tensor.view());
  }
  std::function<void()> ours = [&] {
    call(library, problem.op, nullptr, tensors, {.threads = threads});
  };
  ours();
  std::string name = fmt::format("{} {} {} threads={}", problem.op,
                                 problem.description, nameOf(type), threads);
  compare(name, y, openTensor(folder.path / "result.npy").convert(MC2_F32));

  Turn ourTurn = [&] { return timeTurn(ours); };
  Turn theirTurn = [&] {
    return peer.ask(nlohmann::json::object()).get<double>();
  };
  std::vector<Times> times =
      takeTurns(std::array{ourTurn, ourTurn, theirTurn}, rounds);
  report.add(name, times[0], times[1], {times[2]});
}

static std::vector<Case> listCases() {
  std::vector<Case> cases;
  for (const char *op : {"rms_norm", "layer_norm", "softmax", "log_softmax",
                         "silu", "gelu", "gelu_tanh"})
    for (const Shape &shape : {Shape{32, 4096}, Shape{1024, 2048}}) {
      Case &added =
          cases.emplace_back(Case{op, describeShape(shape), {{"x", shape}}});
      if (added.op.ends_with("norm"))
        added.operands.push_back({"gamma", {shape.back()}});
      if (added.op == "layer_norm")
        added.operands.push_back({"beta", {shape.back()}});
    }
  // The heads of GPT-2, and of Llama 3 8B.
  for (auto [heads, groups, depth] :
       {std::array<int64_t, 3>{12, 12, 64}, {32, 8, 128}})
    for (int64_t queries : {1024, 1}) {
      Shape keys{1, groups, 1024, depth};
      cases.push_back(
          {"attention",
           fmt::format("{} {}/{}x{}", queries == 1 ? "decode" : "prefill",
                       heads, groups, depth),
           {{"q", {1, heads, queries, depth}}, {"k", keys}, {"v", keys}},
           queries > 1});
    }
  return cases;
}

void runLayersSuite(const SuiteOptions &options) {
  PyTorch peer("pytorch_peer.py");
  fmt::print(options.notes(),
             "mc2 on {}, PyTorch {}; medians of {} rounds. Attention has 1024 "
             "keys; its shape is heads/groups x d.\n",
             targetInEffect(), peer.version(), options.rounds());
  Report report({"PyTorch"}, options.json);
  for (const Case &problem : listCases())
    for (mc2_dtype type : {MC2_F32, MC2_BF16})
      for (int threads : {1, 2})
        if (!options.isQuick || (type == MC2_F32 && threads == 2))
          runCase(problem, type, threads, peer, options.rounds(), report);
  report.finish();
}

} // namespace mc2::bench
