#include "runtime/support/Process.h"

#include "runtime/support/Error.h"

#include <atomic>
#include <csignal>
#include <pthread.h>
#include <set>
#include <sys/resource.h>
#include <system_error>
#include <unistd.h>

namespace mc2::runtime {

namespace {

struct Tables {
  std::recursive_mutex mutex;
  std::set<int> parentOnly;
  std::atomic<uint64_t> generation;
};

} // namespace

/// Never destroyed: other threads may be in a call while the process exits.
static Tables &tables() {
  static Tables &instance = *new Tables;
  return instance;
}

static void startChild() {
  // The child's thread has another id than the one that owns the lock.
  new (&tables().mutex) std::recursive_mutex;
  ++tables().generation;
  for (int fd : tables().parentOnly)
    close(fd);
  tables().parentOnly.clear();
}

[[gnu::constructor]] static void watchForks() {
  tables();
  pthread_atfork([] { tables().mutex.lock(); }, [] { tables().mutex.unlock(); },
                 startChild);
}

uint64_t forkGeneration() {
  return tables().generation.load(std::memory_order_relaxed);
}

std::unique_lock<std::recursive_mutex> lockProcessTables() {
  return std::unique_lock(tables().mutex);
}

void closeInChildren(int fd, bool close) {
  auto lock = lockProcessTables();
  if (close)
    tables().parentOnly.insert(fd);
  else
    tables().parentOnly.erase(fd);
}

int64_t fileSizeLimit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT64_MAX));
}

std::thread startThread(const char *name, std::function<void()> body) {
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved); // The new thread inherits it.
  try {
    std::thread thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    return thread;
  } catch (const std::exception &error) {
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    fail(MC2_SYSTEM_ERROR, "cannot start a thread: {}", error.what());
  }
}

} // namespace mc2::runtime
