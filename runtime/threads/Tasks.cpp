#include "runtime/threads/Tasks.h"

#include "runtime/support/Sizes.h"
#include "runtime/threads/FloatMode.h"

namespace mc2::runtime {

void Tasks::assign(int threads, int64_t count, mc2_task task, void *closure) {
  if (std::ssize(ranges) < threads)
    ranges = std::vector<Range>(threads);
  int64_t begin = 0;
  for (int thread = 0; thread < threads; ++thread) {
    ranges[thread].next.store(begin, std::memory_order_relaxed);
    begin += evenShare(count, threads, thread);
    ranges[thread].end = begin;
  }
  current = {threads, task, closure};
}

void Tasks::work(int thread) {
  for (int distance = 0; distance < current.threads; ++distance) {
    Range &range = ranges[(thread + distance) % current.threads];
    // Each claim drains the memory accesses in flight, so it takes a share of
    // what is left, and not one task.
    for (int64_t left; (left = range.end - range.next) > 0;) {
      int64_t claimed = ceilDiv(left, 2 * current.threads);
      int64_t task = range.next.fetch_add(claimed);
      for (int64_t end = std::min(task + claimed, range.end); task < end;
           ++task)
        current.task(current.closure, task, thread);
    }
  }
}

void Tasks::runOn(const BorrowedThreads &pool) {
  pool.run(
      pool.closure, current.threads,
      [](void *tasks, int32_t thread) {
        ContractFloatMode mode;
        static_cast<Tasks *>(tasks)->work(thread);
      },
      this);
}

} // namespace mc2::runtime
