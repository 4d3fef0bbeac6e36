// Variables in the environment that look as if they were meant for us.
#ifndef MC2_RUNTIME_SETTINGS_STRAYVARIABLES_H
#define MC2_RUNTIME_SETTINGS_STRAYVARIABLES_H

namespace mc2::runtime {

/// Logs a warning for each, once in the life of the process.
void warnOfStrayVariables();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SETTINGS_STRAYVARIABLES_H
