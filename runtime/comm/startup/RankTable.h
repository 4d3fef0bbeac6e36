// HCCL's rank tables, versions 1.0 and 1.2.
#ifndef MC2_RUNTIME_COMM_STARTUP_RANKTABLE_H
#define MC2_RUNTIME_COMM_STARTUP_RANKTABLE_H

#include "runtime/comm/startup/Job.h"

namespace mc2::runtime {

Job jobFromRankTable(const std::string &path, int rank,
                     const Settings &settings);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_STARTUP_RANKTABLE_H
