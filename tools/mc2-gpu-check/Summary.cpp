#include "tools/mc2-gpu-check/Summary.h"

#include "abi/ElementTypes.h"

#include <algorithm>
#include <fmt/format.h>
#include <fstream>

namespace mc2::checks {

std::string fullNameOf(const Check &check) {
  return fmt::format("{}: {} {} on {}", check.section, check.name,
                     nameOf(check.type), check.team);
}

/// One fault fails many checks, so each op shows only its first failure.
static void printFailures(std::span<const Check> checks,
                          std::span<const Outcome> outcomes) {
  std::map<std::string, std::vector<size_t>> byOp;
  for (size_t index = 0; index < checks.size(); ++index)
    if (const std::string &name = checks[index].name;
        outcomes[index].state == Outcome::Failed)
      byOp[name.substr(0, name.find(' '))].push_back(index);

  constexpr size_t mostLines = 24;
  std::vector<std::string> others;
  size_t lines = 0;
  for (const auto &[op, failed] : byOp) {
    if (++lines > mostLines) {
      others.push_back(op);
      continue;
    }
    fmt::print("FAILED {}{}: {}\n", fullNameOf(checks[failed.front()]),
               failed.size() > 1
                   ? fmt::format(", and {} more of this op", failed.size() - 1)
                   : "",
               outcomes[failed.front()].message.view());
  }
  if (!others.empty())
    fmt::print("FAILED as well: {}\n", fmt::join(others, ", "));
}

void printSummary(std::span<const Check> checks,
                  std::span<const Outcome> outcomes) {
  struct Section {
    std::array<int, 4> counts{};
    std::vector<std::string> teams;
  };
  std::map<std::string, Section> sections;
  for (size_t index = 0; index < checks.size(); ++index) {
    Section &section = sections[checks[index].section];
    ++section.counts[outcomes[index].state];
    if (std::ranges::count(section.teams, checks[index].team) == 0)
      section.teams.push_back(checks[index].team);
  }

  constexpr std::string_view columns = "{:<18}{:>7}{:>8}{:>9}{:>9}  {}\n";
  fmt::print(columns, "", "passed", "failed", "not run", "skipped",
             "ranks: G on the card, C on the CPU");
  for (const auto &[name, section] : sections)
    fmt::print(columns, name, section.counts[Outcome::Passed],
               section.counts[Outcome::Failed], section.counts[Outcome::NotRun],
               section.counts[Outcome::Skipped], fmt::join(section.teams, " "));
  auto skipped = std::ranges::find(outcomes, Outcome::Skipped, &Outcome::state);
  if (skipped != outcomes.end())
    fmt::print("skipped: {}\n", skipped->message.view());
  printFailures(checks, outcomes);
}

void writeOutcomes(const std::string &path, std::span<const Check> checks,
                   std::span<const Outcome> outcomes) {
  constexpr std::array states{"not run", "passed", "FAILED", "skipped"};
  std::ofstream file(path);
  for (size_t index = 0; index < checks.size(); ++index) {
    const Outcome &outcome = outcomes[index];
    file << fmt::format("{:<8}{:>6.2f} s  {}  {}\n", states[outcome.state],
                        outcome.seconds, fullNameOf(checks[index]),
                        outcome.message.view());
  }
  if (!file.flush())
    runtime::failWithErrno(fmt::format("write '{}'", path));
}

} // namespace mc2::checks
