#include "abi/ElementTypes.h"
#include "runtime/support/Sizes.h"
#include "tools/mc2-gpu-check/Tensors.h"
#include "tools/mc2-gpu-check/WholeCall.h"

#include <algorithm>

namespace mc2::checks {

using namespace harness;
using namespace runtime;

namespace {

/// What the manifest does not say about an op's whole arguments, by name. Any
/// other argument is random, or is left out if it is optional and a scalar, an
/// index, or of a shape that does not follow from these.
struct Recipe {
  std::map<std::string, Shape> shapes;
  std::map<std::string, std::vector<double>> values;
  /// Of random integers.
  int bits = 8;
};

} // namespace

static Recipe attentionRecipe(Sizes sizes) {
  int64_t queries = std::min<int64_t>(sizes.rows, 200);
  int64_t keys = queries + sizes.depth / 4;
  int64_t depth = sizes.columns % 2 == 0 ? 128 : 24;
  Recipe recipe{{{"q", {2, 4, queries, depth}},
                 {"k", {2, 2, keys, depth}},
                 {"v", {2, 2, keys, depth}}},
                {{"causal", {1}}}};
  if (depth == 128)
    return recipe;
  recipe.shapes.insert(
      {{"mask", {2, 1, queries, keys}}, {"keep", {1, 4, 1, keys}}});
  recipe.values.insert({{"lengths", {1.0 * keys, keys - 9.0}},
                        {"positions", {1.0 * keys, 11, 0}},
                        {"keep", {1, 1, 0, 1, 1}}});
  return recipe;
}

/// Two requests, whose blocks lie in any order. Some tokens share a slot.
static Recipe pagedRecipe(Sizes sizes) {
  int64_t tokens = std::min<int64_t>(sizes.rows, 200);
  int64_t depth = sizes.columns % 2 == 0 ? 128 : 24;
  Shape fresh{tokens, 2, 1, depth}, cache{8, 2, 48, depth};
  return {{{"q", {tokens, 4, 1, depth}},
           {"k", fresh},
           {"v", fresh},
           {"keys", cache},
           {"values", cache},
           {"table", {2, 4}}},
          {{"table", {5, 0, 3, 6, 1, 7, 2, 4}},
           {"requests", {0, 0, 0, 1, 1}},
           {"positions", {0, 47, 48, 191, 100, 7, 150}},
           {"window", {depth == 128 ? 0.0 : 70.0}}}};
}

static Recipe transformerRecipe(Sizes sizes) {
  int64_t length = std::min<int64_t>(sizes.rows, 150), units = sizes.depth;
  Shape toHeads{96, std::min<int64_t>(10, 2 + sizes.rows / 4), 16};
  // The second sequence begins with padding.
  std::vector<double> positions(2 * length);
  for (int64_t index = 0; index < 2 * length; ++index)
    positions[index] = index < length ? index : index - length - length / 3;
  return {{{"x", {2, length, 96}},
           {"wq", toHeads},
           {"wk", toHeads},
           {"wv", toHeads},
           {"wo", {toHeads[1], 16, 96}},
           {"gate", {96, units}},
           {"up", {96, units}},
           {"down", {units, 96}}},
          // Small gains keep the softmax from picking a single key.
          {{"positions", positions}, {"gamma1", {0.08, -0.11, 0.1}}}};
}

static Recipe trainingRecipe(const std::string &op, Sizes sizes) {
  auto [rows, depth, columns] = sizes;
  if (op.starts_with("binned_matmul"))
    return {{{"a", {depth, rows}}, {"b", {depth, columns}}},
            {{"level", {0, 5, 6, 7, 18}}}};
  if (op.starts_with("binned"))
    return {{{"level", {rows, depth}}},
            {{"level", {0, 5, 6, 7, 18, -3}}, {"least", {7, 0, 6}}}};
  if (op == "attention_backward") {
    Shape queries{2, std::min<int64_t>(rows, 200), 24}, keys{2, depth / 4, 24};
    return {{{"q", queries}, {"g", queries}, {"k", keys}},
            {{"scale", {0.01}}, {"keep", {1, 1, 0, 1, 1}}}};
  }
  if (op == "grouped_matmul_backward")
    return {{{"x", {depth, rows}}, {"g", {depth, columns}}, {"ends", {3}}},
            {{"ends", {1, 1, 1.0 * depth}}}};
  if (op == "cross_entropy_backward")
    return {{{"x", {rows, depth}}}, {{"targets", {3, -1, 0}}}};
  return {{{"g", {rows, depth}}},
          {{"ids", {4, 0, 4, 2}},
           {"rows", {6}},
           {"square", {0.5, 0, 3}},
           {"rate", {0.01}},
           {"root", {0.3}},
           {"one_minus_beta1", {0.1}},
           {"beta2", {0.99}},
           {"one_minus_beta2", {0.01}},
           {"epsilon", {1e-6}},
           {"momentum", {0.9}}}};
}

static Recipe choicesRecipe(const std::string &op, Sizes sizes) {
  auto [tokens, depth, columns] = sizes;
  if (op == "moe_sum_choices")
    return {{{"rows", {tokens, 3, depth}}}};
  if (op == "moe_prune_choices")
    return {{{"weights", {tokens, 8}}}, {{"active", {1, 1, 0}}}};
  if (op == "moe_balance_experts")
    return {{{"ids", {tokens, 2}}, {"table", {2, 3}}},
            {{"ids", {0, 1, 1}},
             {"table", {2, 0, 2, 1, 1, 0}},
             {"rank", {2}},
             {"ranks", {3.0 * (tokens % 2)}}}};
  return {{{"x", {tokens, depth}}}};
}

static Recipe recipeFor(const Kernel &kernel, Sizes sizes, int64_t ranks) {
  auto [rows, depth, columns] = sizes;
  const std::string &op = kernel.op;
  if (op == "attention")
    return attentionRecipe(sizes);
  if (op == "paged_attention")
    return pagedRecipe(sizes);
  if (op == "transformer_block")
    return transformerRecipe(sizes);
  if (op == "sample")
    return {{{"logits",
              {std::min<int64_t>(rows, 64), depth * (rows < 5 ? 1 : 31)}}},
            {{"seeds", {1, 1e15, -3}},
             {"positions", {0, 5, 1e10, 77}},
             {"temperature", {1, 0.7, 1.5, 1, 0}},
             {"top_k", {0, 40, 0}},
             {"top_p", {0.9, 1}}}};
  if (op == "rotary_embedding")
    return {{{"x", {rows, 3, columns / 2 * 2}}},
            {{"positions", {5, 0, 4095, 1e6}}}};
  if (op == "all_reduce" || op == "reduce_scatter")
    return {{{"x", {rows * ranks, depth}}}};
  if (op == "batch_matmul" || op == "sequence_matmul")
    return {{{"x", {2, rows, depth}}, {"w", {2, depth, columns}}}};
  if (op == "block_matmul") {
    int64_t panels = ceilDiv(columns, 16), blocks = ceilDiv(depth, 32);
    return {{{"x", {rows, depth}},
             {"codes", {panels, blocks, rows % 2 == 0 ? 512 : 256}}}};
  }
  if (op == "quantize_blocks")
    return {{{"w", {depth, 32}}}, {{"half", {rows % 2 == 0 ? 128.0 : 8.0}}}};
  if (op.ends_with("scale_blocks"))
    return {{{"x", {rows, depth}},
             {"scale", {ceilDiv(rows, 3), ceilDiv(depth, 32)}}},
            {{"block_rows", {3}}, {"block_columns", {32}}}};
  if (op.starts_with("moe_"))
    return choicesRecipe(op, sizes);
  if (op.starts_with("binned") || op.ends_with("backward") || op == "adam" ||
      op.starts_with("sgd"))
    return trainingRecipe(op, sizes);
  if (op == "grouped_matmul") {
    int64_t third = rows / 3;
    return {{{"x", {rows, depth}}, {"w", {3, depth, columns}}},
            {{"counts", {1.0 * third, 0, 1.0 * (rows - third)}}}};
  }

  Recipe recipe{{{"x", {rows, depth}}, {"w", {depth, columns}}}};
  if (op.starts_with("weight_quant")) {
    recipe.shapes["scale"] = {ceilDiv(depth, 32), columns};
    recipe.values["group"] = {32};
    recipe.bits = rows % 2 == 0 ? 8 : 4;
  }
  return recipe;
}

/// A dimension's size over all ranks, if `known` settles it.
static std::optional<int64_t> wholeSize(const Kernel &kernel, int dimension,
                                        const std::map<int, int64_t> &known) {
  const Dimension &facts = kernel.dimensions[dimension];
  if (known.contains(dimension))
    return known.at(dimension);
  if (std::optional<int> source = facts.totalOf ? facts.totalOf : facts.shareOf)
    return wholeSize(kernel, *source, known);
  return facts.size;
}

static CallRequest makeRequest(const Kernel &kernel, const Recipe &recipe) {
  std::map<int, int64_t> known;
  for (const Parameter &parameter : kernel.parameters)
    if (recipe.shapes.contains(parameter.name))
      for (size_t axis = 0; axis < parameter.dims.size(); ++axis)
        known[parameter.dims[axis]] = recipe.shapes.at(parameter.name).at(axis);

  CallRequest request{.op = kernel.op,
                      .resultType =
                          kernel.parameters[kernel.firstResult()].type};
  uint64_t seed = 0;
  for (const Parameter &parameter : kernel.parameters) {
    const std::string &name = parameter.name;
    if (parameter.isResult) {
      request.optionalResults.push_back(name);
      continue;
    }
    Shape shape;
    for (int dimension : parameter.dims)
      if (std::optional<int64_t> size = wholeSize(kernel, dimension, known))
        shape.push_back(*size);
    if (shape.size() != parameter.dims.size())
      continue;
    if (recipe.values.contains(name))
      request.arguments.emplace(
          name, tensorOf(parameter.type, shape, recipe.values.at(name)));
    else if (!shape.empty() && parameter.type != MC2_I64)
      request.arguments.emplace(
          name, randomTensor(++seed, parameter.type, shape, recipe.bits));
  }
  return request;
}

static void compare(const Library &library, const Kernel &kernel, Sizes sizes,
                    const Rank &rank) {
  // An op may overwrite an argument, so each call gets its own.
  auto callOn = [&](std::string_view target) {
    return callWhole(
        library,
        makeRequest(kernel, recipeFor(kernel, sizes, rank.comm.size())),
        rank.comm, target);
  };
  std::vector<NamedTensor> expected = callOn(rank.cpuTarget);
  std::vector<NamedTensor> actual = callOn(rank.target);
  for (size_t index = 0; index < actual.size(); ++index)
    requireCpusBits(actual[index].name, actual[index].tensor,
                    expected[index].tensor);
}

std::vector<Check> listShardedChecks(const Library &library,
                                     const Kernel &kernel,
                                     std::span<const Sizes> sizes) {
  std::vector<Check> checks;
  for (Team team :
       std::span(allTeams).first(kernel.communicates ? allTeams.size() : 1))
    for (Sizes each : sizes)
      checks.push_back({kernel.communicates ? "ops with ranks" : "ops",
                        fmt::format("{} {}", kernel.op, each.describe()),
                        std::string(team), variantTypeOf(kernel),
                        [&library, &kernel, each](const Rank &rank) {
                          compare(library, kernel, each, rank);
                        }});
  return checks;
}

} // namespace mc2::checks
