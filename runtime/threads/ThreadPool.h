// The helper threads of one calling thread.
#ifndef MC2_RUNTIME_THREADS_THREADPOOL_H
#define MC2_RUNTIME_THREADS_THREADPOOL_H

#include "runtime/support/Waiting.h"
#include "runtime/threads/Tasks.h"

#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace mc2::runtime {

class ThreadPool {
public:
  /// Starts `threads - 1` helpers: the caller is thread 0.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  /// Runs `body` on this thread, with a pool whose helpers are the program's
  /// own threads. They stay in the pool until `body` returns.
  static void borrow(const BorrowedThreads &threads,
                     const std::function<void(ThreadPool &)> &body);

  int size() const { return static_cast<int>(helpers.size()) + 1; }

  /// Runs tasks [0, count) on at most `threads` threads. A helper that wakes
  /// too late is not waited for.
  void run(int threads, int64_t count, mc2_task task, void *closure);

private:
  void serve(int thread);
  bool tryJoin();
  void stop();

  std::vector<std::thread> helpers;
  Tasks tasks;

  static constexpr uint32_t open = 1U << 31;
  /// `open`, if helpers may still join the job, plus how many are inside.
  alignas(64) std::atomic<uint32_t> door;
  std::atomic<uint64_t> generation;
  std::atomic<bool> stopping;
  Doorbell started, finished;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_THREADS_THREADPOOL_H
