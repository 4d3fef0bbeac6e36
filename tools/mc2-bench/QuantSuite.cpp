// Quantised weights against the same weights in bf16.
#include "harness/Tensor.h"
#include "mc2_ops.h"
#include "runtime/kernel/Call.h"
#include "runtime/settings/Settings.h"
#include "runtime/support/Error.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Suites.h"

#include <cstring>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

namespace {

/// In bf16 they take 256 MB, which no cache holds.
struct Weights {
  static constexpr int64_t depth = 8192, columns = 16384, group = 128;

  explicit Weights(int bits);

  Tensor scale = sample(3, MC2_BF16, {depth / group, columns});
  std::unique_ptr<mc2_packed> quantized, plain;
};

} // namespace

static const Library &library() { return Library::of(mc2_ops_library); }

Weights::Weights(int bits) {
  Tensor codes(MC2_I8, {depth, columns}), floats(MC2_BF16, {depth, columns});
  uint32_t random = 1;
  for (int64_t index = 0; index < depth * columns; ++index) {
    random = random * 1664525 + 1013904223;
    int32_t code = static_cast<int32_t>(random) >> (32 - bits);
    codes.data()[index] = static_cast<std::byte>(code);
    floats.set(index, static_cast<double>(code) *
                          scale.get(index / columns / group * columns +
                                    index % columns));
  }
  quantized = pack(library(), "weight_quant_matmul", "w", codes.view(), {});
  plain = pack(library(), "matmul", "w", floats.view(), {});
}

static void runCase(const Weights &weights, int bits, int64_t rows, int threads,
                    int rounds, Report &report) {
  Tensor x = sample(1, MC2_BF16, {rows, Weights::depth}), group(MC2_I64, {});
  Tensor y(MC2_BF16, {rows, Weights::columns}), expected(MC2_BF16, y.shape());
  group.setInteger(0, Weights::group);
  auto run = [&](std::string_view op,
                 const std::vector<std::optional<mc2_tensor>> &views) {
    std::vector<const mc2_tensor *> tensors;
    tensors.reserve(views.size());
    for (const std::optional<mc2_tensor> &view : views)
      tensors.push_back(view ? &*view : nullptr);
    call(library(), op, nullptr, tensors, {.threads = threads});
  };
  std::function<void()> ours = [&] {
    run("weight_quant_matmul", {x.view(),
                                mc2_tensor{.packed = weights.quantized.get()},
                                weights.scale.view(),
                                {},
                                group.view(),
                                {},
                                {},
                                {},
                                y.view()});
  };
  std::function<void()> plain = [&] {
    run("matmul", {x.view(),
                   mc2_tensor{.packed = weights.plain.get()},
                   {},
                   {},
                   expected.view()});
  };
  std::string name = fmt::format("int{} {}x{}x{} threads={}", bits, rows,
                                 Weights::depth, Weights::columns, threads);
  ours();
  plain();
  if (std::memcmp(y.data(), expected.data(), y.bytes()) != 0)
    fail(MC2_SYSTEM_ERROR, "{} has other bits than the same weights in bf16",
         name);
  std::vector<Times> times =
      timeInterleaved(std::array{ours, ours, plain}, rounds);
  report.add(name, times[0], times[1], {times[2]});
}

void runQuantSuite(const SuiteOptions &options) {
  fmt::print(
      options.json ? stderr : stdout,
      "mc2 on {}; medians of {} rounds; shapes are MxKxN, with x in bf16 "
      "and groups of {}.\n",
      targetInEffect(), options.rounds(), Weights::group);
  Report report({"bf16"}, options.json);
  for (int bits : {8, 4}) {
    Weights weights(bits);
    for (int64_t rows : {1, 8, 128})
      for (int threads : {1, 2})
        if (!options.isQuick || (rows == 1 && threads == 2))
          runCase(weights, bits, rows, threads, options.rounds(), report);
  }
  report.finish();
}

} // namespace mc2::bench
