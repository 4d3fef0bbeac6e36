// The grammars of settings that are more than a number or a word.
#ifndef MC2_RUNTIME_SETTINGS_VALUES_H
#define MC2_RUNTIME_SETTINGS_VALUES_H

#include "runtime/settings/Variables.h"

namespace mc2::runtime {

/// The index of the word that `value` is, in any case. `where` ends the error.
size_t parseWord(Value value, std::span<const std::string_view> words,
                 std::string_view where = "");

void parseProfile(Value value, Settings &settings);
void parseExecTimeout(Value value, Settings &settings);
void parseConnectTimeout(Value value, Settings &settings);
void parseRetryLevels(Value value, Settings &settings);
void parseRetryParameters(Value value, Settings &settings);
void parseAddress(Value value, Settings &settings);
void parseInterfaces(Value value, Settings &settings);
void parseRoot(Value value, Settings &settings);
void parseCuts(Value value, Settings &settings);

std::string showInterfaces(const Settings &settings);
std::string showRoot(const Settings &settings);
std::string showCuts(const Settings &settings);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SETTINGS_VALUES_H
