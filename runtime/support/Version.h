#ifndef MC2_RUNTIME_SUPPORT_VERSION_H
#define MC2_RUNTIME_SUPPORT_VERSION_H

namespace mc2::runtime {

/// See mc2_version.
const char *releaseVersion();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_VERSION_H
