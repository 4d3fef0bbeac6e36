// Being a guest in someone's process: its forks, signals and limits.
#ifndef MC2_RUNTIME_SUPPORT_PROCESS_H
#define MC2_RUNTIME_SUPPORT_PROCESS_H

#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

namespace mc2::runtime {

/// Differs between a process and its forked children, and needs no system call.
uint64_t forkGeneration();

/// Guards process-wide tables. No thread holds it during a fork, so a child
/// finds them whole. Hold it only briefly.
std::unique_lock<std::recursive_mutex> lockProcessTables();

/// Forked children close `fd`, until this is undone.
void closeInChildren(int fd, bool close);

/// `ulimit -f`, in bytes. Making a file larger raises SIGXFSZ, which kills.
int64_t fileSizeLimit();

/// Starts a thread on which no signal lands.
std::thread startThread(const char *name, std::function<void()> body);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_PROCESS_H
