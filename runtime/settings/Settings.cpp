#include "runtime/settings/Settings.h"

#include "runtime/settings/StrayVariables.h"
#include "runtime/settings/Variables.h"
#include "runtime/support/Text.h"
#include "runtime/threads/Cpu.h"

#include <atomic>

namespace mc2::runtime {

template <typename Step>
static void noteProblem(Settings &settings, Step step) {
  try {
    step();
  } catch (const Error &error) {
    if (!settings.problem)
      settings.problem = error;
  }
}

static void checkOverride(std::string_view text) {
  size_t equals = text.find('=');
  if (equals == text.npos)
    reject("expected a setting as NAME=VALUE, but got '{}'", text);
  const Variable &variable = findVariable(text.substr(0, equals));
  if (variable.scope == Variable::Process)
    reject("{} applies to the whole process, not to one communicator",
           variable.name);
}

static void read(const Variable &variable,
                 std::span<const std::string> overrides, Settings &settings) {
  std::string name = variable.name, prefix = name + '=';
  std::string_view text = environmentValue(variable.name).value_or("");
  for (std::string_view given : overrides)
    if (given.starts_with(prefix) &&
        !unwrap(given.substr(prefix.size())).empty()) {
      text = unwrap(given.substr(prefix.size()));
      name =
          fmt::format("{} in the communicator's configuration", variable.name);
    }
  for (std::string_view each : {variable.fallback, text})
    if (!each.empty())
      variable.parse({name, each}, settings);
}

Settings readSettings(std::span<const std::string> overrides) {
  warnOfStrayVariables();
  Settings settings{};
  for (const std::string &text : overrides)
    noteProblem(settings, [&] { checkOverride(text); });
  for (const Variable &variable : allVariables())
    noteProblem(settings, [&] { read(variable, overrides, settings); });
  return settings;
}

Settings loadSettings(std::span<const std::string> overrides) {
  Settings settings = readSettings(overrides);
  if (settings.problem)
    throw Error(*settings.problem);
  return settings;
}

Settings loadProcessSettings() {
  warnOfStrayVariables();
  Settings settings{};
  for (const Variable &variable : allVariables())
    if (variable.scope == Variable::Process)
      read(variable, {}, settings);
  return settings;
}

const Settings &processSettings() {
  static const Settings &cached = *new Settings(loadProcessSettings());
  return cached;
}

/// Negative until the program sets it.
static std::atomic<int> chosenLevel = -1;

std::string_view targetInEffect() {
  std::string_view chosen = processSettings().target;
  return chosen.empty() ? supportedTargets().front() : chosen;
}

int deterministicLevel() {
  int level = chosenLevel.load(std::memory_order_relaxed);
  return level < 0 ? processSettings().level : level;
}

void requireLevel(int level) {
  if (level < 0 || level > invariantLevel)
    reject("the deterministic level is {}, but must be from 0 to {}", level,
           invariantLevel);
}

void setDeterministicLevel(int level) {
  requireLevel(level);
  chosenLevel = level;
}

} // namespace mc2::runtime
