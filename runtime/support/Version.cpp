#include "runtime/support/Version.h"

const char *mc2::runtime::releaseVersion() { return MC2_VERSION; }
