#include "tools/mc2-bench/gpu/MatmulCases.h"

#include "abi/ElementTypes.h"

#include <algorithm>

namespace mc2::bench::gpu {

namespace {

/// Each of `rows` on each of the first `shapes` shapes.
struct Group {
  std::string_view name;
  mc2_dtype type;
  Quantization quantization;
  size_t shapes;
  std::vector<int64_t> rows, sweptRows;
  bool usesTensorCores = false;
};

} // namespace

/// K x N, as in Llama's layers.
static constexpr std::array<std::pair<int64_t, int64_t>, 8> shapes{
    {{4096, 4096},
     {4096, 11008},
     {11008, 4096},
     {5120, 5120},
     {4096, 14336},
     {8192, 8192},
     {2048, 2048},
     {4096, 1024}}};

static std::vector<Group> listGroups() {
  using enum Quantization;
  return {
      {"f32, M >= 512", MC2_F32, None, 4, {512, 2048, 4096}, {512, 2048}},
      {"f32, M <= 128", MC2_F32, None, 1, {1, 8, 16, 64, 128}},
      {"bf16, M <= 8", MC2_BF16, None, 8, {1, 2, 4, 8}, {1, 8}},
      {"bf16, M = 16 to 128", MC2_BF16, None, 2, {16, 64, 128}},
      {"bf16, M >= 512", MC2_BF16, None, 1, {512, 4096}},
      {"f16", MC2_F16, None, 1, {1, 8, 2048}},
      {"int8 weights", MC2_BF16, Int8Weights, 1, {1, 8, 512}},
      {"int4 weights", MC2_BF16, Int4Weights, 1, {1, 8, 512}},
      {"full int8", MC2_F32, FullInt8, 1, {1, 32, 2048}},
      {"bf16 tc, M >= 512", MC2_BF16, None, 4, {512, 2048, 4096}, {4096}, true},
      {"bf16 tc, M = 16 to 128",
       MC2_BF16,
       None,
       2,
       {16, 32, 64, 128},
       {16, 32},
       true},
      {"bf16 tc, M <= 8", MC2_BF16, None, 8, {1, 8}, {8}, true},
      {"f16 tc", MC2_F16, None, 1, {1, 2048}, {}, true}};
}

const char *WeightsKind::op() const {
  if (quantization == Quantization::None)
    return usesTensorCores ? "tensor_core_matmul" : "matmul";
  return quantization == Quantization::FullInt8 ? "int8_matmul"
                                                : "weight_quant_matmul";
}

mc2_dtype WeightsKind::typeOfX() const {
  return quantization == Quantization::FullInt8 ? MC2_I8 : type;
}

std::string MatmulCase::name() const {
  constexpr std::array suffixes{"", " w8", " w4"};
  return fmt::format("{}x{}x{} {}{}", rows, depth, columns,
                     quantization == Quantization::FullInt8
                         ? "int8"
                         : std::string(mc2::nameOf(type)) +
                               suffixes[static_cast<size_t>(quantization)],
                     usesTensorCores ? " tc" : "");
}

/// An interpreter of PTX gets one small case of each group.
static MatmulCase shrink(MatmulCase each) {
  each.rows = each.rows >= 512 ? 33 : each.rows;
  each.depth = 256;
  each.columns = 32;
  return each;
}

std::vector<MatmulCase> listMatmulCases(Scale scale) {
  std::vector<MatmulCase> cases;
  for (const Group &group : listGroups())
    for (auto [depth, columns] :
         std::span(shapes).first(scale == Scale::Full ? group.shapes : 1))
      for (int64_t rows : group.rows) {
        MatmulCase each{{group.type, group.quantization, depth, columns,
                         group.usesTensorCores},
                        rows,
                        group.name,
                        std::ranges::count(group.sweptRows, rows) != 0};
        if (scale != Scale::Tiny)
          cases.push_back(each);
        else if (rows == group.rows.front())
          cases.push_back(shrink(each));
      }
  std::ranges::sort(cases, {}, [](const MatmulCase &each) {
    return std::tuple(each.usesTensorCores, each.quantization, each.type,
                      each.depth, each.columns, each.rows);
  });
  return cases;
}

} // namespace mc2::bench::gpu
