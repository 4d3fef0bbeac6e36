#include "tools/mc2-gpu-check/LocalCall.h"
#include "tools/mc2-gpu-check/Tensors.h"

#include <algorithm>
#include <numeric>

namespace mc2::checks {

using namespace harness;
using namespace runtime;

static constexpr int64_t expertsPerRank = 2, choices = 2;

/// The experts of each token of `rank`, one choice after the other.
static std::vector<double> choicesOf(int rank, int ranks, int64_t tokens) {
  std::vector<double> ids;
  for (int64_t token = 0; token < tokens; ++token)
    for (int64_t choice = 0; choice < choices; ++choice)
      ids.push_back((token * token + rank + choice) % (ranks * expertsPerRank));
  return ids;
}

static LocalCall operandsOf(const Kernel &kernel, Sizes sizes,
                            const Communicator &comm) {
  auto [tokens, depth, columns] = sizes;
  int rank = comm.rank(), ranks = comm.size();
  std::vector<double> ids = choicesOf(rank, ranks, tokens), byExpert, bySource;
  for (int64_t expert = 0; expert < ranks * expertsPerRank; ++expert)
    byExpert.push_back(std::ranges::count(ids, expert));
  for (int source = 0; source < ranks; ++source)
    for (int64_t own = 0; own < expertsPerRank; ++own)
      bySource.push_back(std::ranges::count(choicesOf(source, ranks, tokens),
                                            rank * expertsPerRank + own));
  auto arriving =
      static_cast<int64_t>(std::reduce(bySource.begin(), bySource.end()));
  int64_t leaving = tokens * choices, room = arriving + 1;

  int64_t rowsOfX = arriving;
  Shape y{leaving, columns};
  if (kernel.op == "moe_distribute_dispatch") {
    rowsOfX = tokens;
    y = {room, depth};
  } else if (kernel.op == "moe_distribute_combine") {
    y = {tokens, depth};
  } else if (kernel.op == "all_to_all_v_from_experts") {
    y = {leaving, depth};
  } else if (kernel.op.starts_with("all_to_all_v")) {
    rowsOfX = leaving;
    y = {arriving, kernel.op.ends_with("experts") ? depth : columns};
  }

  mc2_dtype type = variantTypeOf(kernel);
  uint64_t seed = 10 * rank;
  return {{{"x", sample(seed + 1, type, {rowsOfX, depth})},
           {"w", sample(seed + 2, type, {expertsPerRank, depth, columns})},
           {"shared_x", sample(seed + 3, type, {tokens, depth})},
           {"shared_w", sample(4, type, {depth, columns})},
           {"shared", sample(seed + 5, type, {tokens, depth})},
           {"weights", sample(seed + 6, MC2_F32, {tokens, choices})},
           {"ids", tensorOf(MC2_I64, {tokens, choices}, ids)},
           {"by_expert", tensorOf(MC2_I64, {ranks * expertsPerRank}, byExpert)},
           {"by_source", tensorOf(MC2_I64, {ranks, expertsPerRank}, bySource)},
           {"experts", tensorOf(MC2_I64, {}, {expertsPerRank})},
           {"room", tensorOf(MC2_I64, {}, {1.0 * room})}},
          {{"y", y},
           {"shared_y", {tokens, columns}},
           {"exchanged", {arriving, depth}},
           {"by_source", {ranks, expertsPerRank}}}};
}

std::vector<Check> listExpertChecks(const Library &library,
                                    const Kernel &kernel,
                                    std::span<const Sizes> sizes) {
  // The barrier has no operands to shard, so it is checked here too.
  if (!kernel.parameters.empty() &&
      std::ranges::count(kernel.parameters, "by_source", &Parameter::name) == 0)
    return {};
  std::vector<Check> checks;
  for (Team team : allTeams)
    for (Sizes each : sizes)
      checks.push_back(
          {"ops with experts", fmt::format("{} {}", kernel.op, each.describe()),
           std::string(team), variantTypeOf(kernel),
           [&library, &kernel, each](const Rank &rank) {
             compareLocally(library, kernel,
                            operandsOf(kernel, each, rank.comm), rank);
           }});
  return checks;
}

} // namespace mc2::checks
