// When the settings and the profile allow a retry.
#ifndef MC2_RUNTIME_COMM_NET_RETRYRULES_H
#define MC2_RUNTIME_COMM_NET_RETRYRULES_H

#include "runtime/comm/ranks/Peers.h"

namespace mc2::runtime {

/// Why the failed link between two ranks may not be retried, if it may not.
std::optional<std::string> refuseRetry(const Settings &settings,
                                       const Peers &peers, int rank,
                                       int otherRank);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_RETRYRULES_H
