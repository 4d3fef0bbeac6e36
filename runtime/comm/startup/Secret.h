// What ranks on different hosts prove to each other before they meet.
#ifndef MC2_RUNTIME_COMM_STARTUP_SECRET_H
#define MC2_RUNTIME_COMM_STARTUP_SECRET_H

#include "runtime/comm/startup/Job.h"

namespace mc2::runtime {

/// The key of the job's rendezvous. It comes from MC2_JOB_TOKEN, or else from
/// the job's random name, or else from the user's secret file, which this makes
/// if there is none.
Token rendezvousKey(const Job &job, const Settings &settings);

/// Tells the user how to give two hosts the same key.
std::string adviceOnSecret(const Job &job, const Settings &settings);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_STARTUP_SECRET_H
