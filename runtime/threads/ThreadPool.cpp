#include "runtime/threads/ThreadPool.h"

#include "runtime/support/Process.h"
#include "runtime/support/Sizes.h"
#include "runtime/threads/FloatMode.h"

namespace mc2::runtime {

ThreadPool::ThreadPool(int threads) : ranges(threads) {
  helpers.reserve(threads);
  try {
    for (int thread = 1; thread < threads; ++thread)
      helpers.push_back(
          startThread("mc2-compute", [this, thread] { serve(thread); }));
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping = true;
  ++generation;
  started.ring();
  for (std::thread &helper : helpers)
    helper.join();
}

void ThreadPool::run(int threads, int64_t count, mc2_task task, void *closure) {
  int64_t begin = 0;
  for (int thread = 0; thread < threads; ++thread) {
    ranges[thread].next.store(begin, std::memory_order_relaxed);
    begin += evenShare(count, threads, thread);
    ranges[thread].end = begin;
  }
  job = {threads, task, closure};
  door = open;
  ++generation;
  started.ring();

  work(0);
  door &= ~open;
  finished.waitUntil([&] { return door == 0; });
}

bool ThreadPool::tryJoin() {
  uint32_t state = door;
  while (state & open)
    if (door.compare_exchange_weak(state, state + 1))
      return true;
  return false;
}

void ThreadPool::serve(int thread) {
  ContractFloatMode mode;
  for (uint64_t seen = 0; !stopping;) {
    started.waitUntil([&] { return generation != seen; });
    seen = generation;
    if (!tryJoin())
      continue;
    if (thread < job.threads)
      work(thread);
    if (--door == 0)
      finished.ring();
  }
}

void ThreadPool::work(int thread) {
  for (int turn = 0; turn < job.threads; ++turn) {
    Range &range = ranges[(thread + turn) % job.threads];
    for (int64_t task = range.next++; task < range.end; task = range.next++)
      job.task(job.closure, task, thread);
  }
}

} // namespace mc2::runtime
