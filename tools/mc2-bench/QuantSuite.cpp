// Quantised weights against the same weights in bf16, and full int8 against
// oneDNN.
#include "mc2_ops.h"
#include "runtime/kernel/Call.h"
#include "runtime/settings/Settings.h"
#include "runtime/support/Error.h"
#include "tools/common/Tensor.h"
#include "tools/mc2-bench/Peers.h"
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

static Tensor randomCodes(int bits, const Shape &shape) {
  Tensor codes(MC2_I8, shape);
  uint32_t random = 1;
  for (int64_t index = 0; index < codes.bytes(); ++index) {
    random = random * 1664525 + 1013904223;
    codes.data()[index] =
        static_cast<std::byte>(static_cast<int32_t>(random) >> (32 - bits));
  }
  return codes;
}

static void run(std::string_view op, int threads,
                const std::vector<std::optional<mc2_tensor>> &views) {
  std::vector<const mc2_tensor *> tensors;
  tensors.reserve(views.size());
  for (const std::optional<mc2_tensor> &view : views)
    tensors.push_back(view ? &*view : nullptr);
  call(library(), op, nullptr, tensors, {.threads = threads});
}

Weights::Weights(int bits) {
  // As quantising gives them. Other scales take longer to decode.
  for (int64_t index = 0; index < elementCount(scale.shape()); ++index)
    scale.set(index, std::abs(scale.get(index)));
  Tensor codes = randomCodes(bits, {depth, columns});
  Tensor floats(MC2_BF16, codes.shape());
  for (int64_t index = 0; index < depth * columns; ++index)
    floats.set(index, static_cast<double>(codes.getInteger(index)) *
                          scale.get(index / columns / group * columns +
                                    index % columns));
  quantized = pack(library(), "weight_quant_matmul", "w", codes.view(), {});
  plain = pack(library(), "matmul", "w", floats.view(), {});
}

static void runCase(const Weights &weights, int bits, int64_t rows, int threads,
                    int rounds, Report &report) {
  Tensor x = sample(1, MC2_BF16, {rows, Weights::depth}), group(MC2_I64, {});
  Tensor y(MC2_BF16, {rows, Weights::columns}), expected(MC2_BF16, y.shape());
  group.setInteger(0, Weights::group);
  std::function<void()> ours = [&] {
    run("weight_quant_matmul", threads,
        {x.view(),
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
    run("matmul", threads,
        {x.view(),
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
  report.add(name, times[0], times[1], {times[2], {}});
}

/// oneDNN is spared the scales, which are 1.
static void runInt8Case(int64_t rows, int threads, int rounds, Report &report) {
  constexpr int64_t depth = 4096, columns = 4096;
  // Without VNNI, oneDNN saturates on weights of more than 7 bits.
  Matmul problem{randomCodes(8, {rows, depth}),
                 randomCodes(7, {depth, columns}), threads};
  Tensor scale(MC2_F32, {columns}), y(MC2_F32, {rows, columns});
  Tensor expected(MC2_F32, y.shape());
  for (int64_t column = 0; column < columns; ++column)
    scale.set(column, 1);
  auto packed = pack(library(), "int8_matmul", "w", problem.w.view(), {});
  std::function<void()> ours = [&] {
    run("int8_matmul", threads,
        {problem.x.view(),
         mc2_tensor{.packed = packed.get()},
         scale.view(),
         {},
         {},
         {},
         y.view()});
  };
  std::function<void()> peer = oneDnn().prepare(problem, expected);
  if (!peer)
    return;
  std::string name = fmt::format("full int8 {}x{}x{} threads={}", rows, depth,
                                 columns, threads);
  ours();
  peer();
  if (std::memcmp(y.data(), expected.data(), y.bytes()) != 0)
    fail(MC2_SYSTEM_ERROR, "{} has other sums than oneDNN", name);
  std::vector<Times> times =
      timeInterleaved(std::array{ours, ours, peer}, rounds);
  report.add(name, times[0], times[1], {{}, times[2]});
}

void runQuantSuite(const SuiteOptions &options) {
  fmt::print(
      options.notes(),
      "mc2 on {}, oneDNN {}; medians of {} rounds; shapes are MxKxN. Quantised "
      "weights have groups of {}, and x in bf16.\n",
      targetInEffect(), oneDnn().version, options.rounds(), Weights::group);
  Report report({"bf16", "oneDNN"}, options.json);
  for (int bits : {8, 4}) {
    Weights weights(bits);
    for (int64_t rows : {1, 8, 128})
      for (int threads : {1, 2})
        if (!options.isQuick || (rows == 1 && threads == 2))
          runCase(weights, bits, rows, threads, options.rounds(), report);
  }
  for (int64_t rows : {1, 32, 512})
    for (int threads : {1, 2})
      if (!options.isQuick || (rows == 512 && threads == 2))
        runInt8Case(rows, threads, options.rounds(), report);
  report.finish();
}

} // namespace mc2::bench
