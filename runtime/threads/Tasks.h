// The tasks of one parallel loop, as threads share them out.
#ifndef MC2_RUNTIME_THREADS_TASKS_H
#define MC2_RUNTIME_THREADS_TASKS_H

#include "abi/kernel_abi.h"
#include "mc2/runtime.h"

#include <atomic>
#include <vector>

namespace mc2::runtime {

/// See mc2_set_thread_pool.
struct BorrowedThreads {
  mc2_run_on_threads run = nullptr;
  void *closure = nullptr;
  int count = 0;
};

class Tasks {
public:
  /// Tasks [0, count), for `threads` threads.
  void assign(int threads, int64_t count, mc2_task task, void *closure);
  int threads() const { return current.threads; }

  /// Each thread takes consecutive tasks, which keeps its memory stream whole,
  /// and then helps the others. So one call alone finishes them all.
  void work(int thread);
  /// Lets the program's own threads do the work.
  void runOn(const BorrowedThreads &pool);

private:
  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };
  struct Job {
    int threads = 0;
    mc2_task task = nullptr;
    void *closure = nullptr;
  };

  std::vector<Range> ranges;
  Job current;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_THREADS_TASKS_H
