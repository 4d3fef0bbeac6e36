// The table of settings, which drives parsing, mc2-info and
// docs/reference/settings.md.
#ifndef MC2_RUNTIME_SETTINGS_VARIABLES_H
#define MC2_RUNTIME_SETTINGS_VARIABLES_H

#include "runtime/settings/Settings.h"

namespace mc2::runtime {

/// A variable's text, with its name for errors.
struct Value {
  std::string_view name, text;

  [[noreturn]] void refuse(std::string_view allowed) const {
    reject("{} is '{}', but must be {}", name, text, allowed);
  }
};

struct Variable {
  enum Scope { Communicator, Process };

  const char *name;
  Scope scope;
  /// Parsed in place of a value that is not set, unless it is empty.
  std::string_view fallback;
  /// For people, in Markdown.
  std::string_view accepts, meaning;
  /// May rely on the variables before this one.
  void (*parse)(Value, Settings &);
  std::string (*show)(const Settings &);
};

std::span<const Variable> allVariables();
/// Fails if there is none.
const Variable &findVariable(std::string_view name);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SETTINGS_VARIABLES_H
