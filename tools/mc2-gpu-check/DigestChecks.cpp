// The digests are read from the contract's page, so that none can be forgotten.
#include "abi/ElementTypes.h"
#include "tools/mc2-gpu-check/TensorCores.h"
#include "tools/mc2-gpu-check/Tensors.h"
#include "tools/mc2-gpu-check/WholeCall.h"

#include <bit>
#include <cmath>
#include <fstream>
#include <regex>

namespace mc2::checks {

using namespace harness;
using namespace runtime;

namespace {

using Arguments = std::map<std::string, Tensor>;

/// What a row of one of the page's tables stands for.
struct Row {
  std::string section, name;
  /// Each op has the row's digests on its team.
  std::vector<std::pair<std::string, std::string>> opsAndTeams;
  std::function<Arguments(mc2_dtype, const Rank &)> makeArguments;
  /// About how many terms it adds.
  int64_t work = 0;
  /// The type of each of its digests.
  std::span<const mc2_dtype> types = kernelFloats;
};

enum class Extras { None, BiasAndResidual, NegatedResult };

} // namespace

static Arguments matmulArguments(const Library &library, const std::string &op,
                                 Sizes sizes, Extras extras, mc2_dtype type,
                                 const Rank &rank) {
  auto [rows, depth, columns] = sizes;
  Tensor x = sample(1, type, {rows, depth}),
         w = sample(2, type, {depth, columns});
  Arguments arguments{{"x", x}, {"w", w}};
  if (extras == Extras::BiasAndResidual)
    arguments.insert({{"bias", sample(3, type, {columns})},
                      {"residual", sample(4, type, {rows, columns})}});
  if (extras != Extras::NegatedResult)
    return arguments;

  Tensor y(type, {rows, columns});
  std::array views{x.view(), w.view(), y.view()};
  call(library, op, nullptr,
       std::array<const mc2_tensor *, 5>{&views[0], &views[1], nullptr, nullptr,
                                         &views[2]},
       {.threads = 1, .target = rank.cpuTarget});
  for (int64_t index = 0; index < rows * columns; ++index)
    y.set(index, -y.get(index));
  arguments.emplace("residual", y);
  return arguments;
}

static Row matmulRow(const Library &library, Sizes sizes, Extras extras,
                     bool onTensorCores = false) {
  std::string prefix(onTensorCores ? tensorCorePrefix : "");
  constexpr std::array suffixes{"", " with bias and residual",
                                " less its result"};
  Row row{"known answers",
          sizes.describe() + suffixes[static_cast<size_t>(extras)],
          {{prefix + "matmul", "G"}},
          [=, &library](mc2_dtype type, const Rank &rank) {
            return matmulArguments(library, prefix + "matmul", sizes, extras,
                                   type, rank);
          },
          sizes.rows * sizes.depth * sizes.columns};
  for (const char *op :
       {"matmul_all_reduce", "matmul_reduce_scatter", "all_gather_matmul"})
    for (const char *team : {"GG", "CG", "GGGGG"})
      row.opsAndTeams.emplace_back(prefix + op, team);
  if (onTensorCores)
    row.types = row.types.subspan(1);
  return row;
}

static Row sumOverRanksRow(int64_t count, int64_t ranks) {
  return {"known answers",
          std::to_string(count),
          {{"all_reduce", std::string(ranks, 'G')},
           {"all_reduce", "C" + std::string(ranks - 1, 'G')}},
          [=](mc2_dtype type, const Rank &) {
            Tensor x(type, {ranks, count});
            for (int64_t rank = 0; rank < ranks; ++rank)
              x.setSlice(0, rank, 1, sample(rank + 1, type, {count}).data());
            return Arguments{{"x", x}};
          }};
}

static Row rowsRow(const std::string &op, int64_t rows, int64_t length) {
  return {"known answers",
          fmt::format("{}x{}", rows, length),
          {{op, "G"}, {op, "CG"}},
          [=](mc2_dtype type, const Rank &) {
            Arguments arguments{{"x", sample(1, type, {rows, length})}};
            if (op == "rms_norm")
              arguments.emplace("gamma", sample(2, type, {length}));
            return arguments;
          },
          rows * length};
}

/// These are the inputs of test/ops/routines.py.
static Arguments routineArguments(bool hasExponent) {
  constexpr int64_t count = 1 << 18;
  Tensor x(MC2_F32, {1, count}), exponent(MC2_F32, {1, count});
  auto *bits = reinterpret_cast<uint32_t *>(x.data());
  for (uint32_t index = 0; index < count; ++index)
    bits[index] = index * 16411;
  x.set(1, INFINITY);
  x.set(2, -INFINITY);
  if (!hasExponent)
    return {{"x", x}};
  for (int64_t index = 0; index < count; ++index) {
    int remainder = (static_cast<int32_t>(bits[index]) % 33 + 33) % 33;
    exponent.set(index, remainder / 4.0 - 4);
  }
  return {{"x", x}, {"exponent", exponent}};
}

/// `title` is the row's first cell. `latest` has the sizes of the latest
/// matmul.
static Row interpret(const Library &library, const std::string &title,
                     Sizes &latest) {
  std::smatch match;
  auto is = [&](const char *pattern) {
    return std::regex_match(title, match, std::regex(pattern));
  };
  auto number = [&](size_t group) { return std::stoll(match[group]); };
  if (is(R"((\d+)×(\d+)×(\d+)( with bias and residual)?)")) {
    latest = {number(1), number(2), number(3)};
    return matmulRow(library, latest,
                     match[4].matched ? Extras::BiasAndResidual : Extras::None);
  }
  if (is("the same, with its negated result as residual"))
    return matmulRow(library, latest, Extras::NegatedResult);
  if (is(R"((\d+)×(\d+)×(\d+) on tensor cores(, with bias and residual)?)"
         "(, with its negated result as residual)?"))
    return matmulRow(library, {number(1), number(2), number(3)},
                     match[4].matched   ? Extras::BiasAndResidual
                     : match[5].matched ? Extras::NegatedResult
                                        : Extras::None,
                     /*onTensorCores=*/true);
  if (is(R"((\d+) values summed over ([2-9]) ranks)"))
    return sumOverRanksRow(number(1), number(2));
  if (is(R"(`(sum|rms_norm)` of (\d+)×(\d+)(, epsilon = 1e-6)?)"))
    return rowsRow(match[1], number(2), number(3));
  if (is(R"(`(\w+)`)"))
    return {"math routines",
            "262144",
            {{match[1], "G"}},
            [isPow = match[1] == "pow"](mc2_dtype, const Rank &) {
              return routineArguments(isPow);
            }};
  reject("the contract has a digest for '{}', but no check is known for that",
         title);
}

static Check checkOf(const Library &library, const Row &row,
                     const std::string &op, const std::string &team,
                     mc2_dtype type, const std::string &expected) {
  return {
      row.section, fmt::format("{} {}", op, row.name), team, type,
      [=, &library, make = row.makeArguments](const Rank &rank) {
        std::vector<NamedTensor> results =
            callWhole(library, {op, make(type, rank)}, rank.comm, rank.target);
        if (rank.comm.rank() != 0)
          return;
        if (std::string found = digest(results.at(0).tensor); found != expected)
          throw WrongBits(
              fmt::format("the digest is {}, not {}", found, expected));
      }};
}

std::vector<Check> listDigestChecks(const Library &library,
                                    const std::string &page, bool isTiny) {
  std::ifstream file(page);
  if (!file)
    failWithErrno(fmt::format("read '{}'", page), MC2_INVALID_ARGUMENT);
  const std::regex digestPattern("`([0-9a-f]{16})`");
  std::vector<Check> checks;
  Sizes latest{};
  for (std::string line; std::getline(file, line);) {
    std::vector<std::string> digests(
        std::sregex_token_iterator(line.begin(), line.end(), digestPattern, 1),
        {});
    if (digests.empty() || !line.starts_with("| "))
      continue;
    Row row = interpret(library, line.substr(2, line.find(" |") - 2), latest);
    if (digests.size() > row.types.size())
      reject("the contract has {} digests for '{}', but only {} types",
             digests.size(), row.name, row.types.size());
    if (isTiny && row.work > 1 << 20)
      continue;
    for (size_t column = 0; column < digests.size(); ++column)
      for (const auto &[op, team] : row.opsAndTeams)
        checks.push_back(checkOf(library, row, op, team, row.types[column],
                                 digests[column]));
  }
  if (checks.empty())
    reject("'{}' has no digests", page);
  return checks;
}

} // namespace mc2::checks
