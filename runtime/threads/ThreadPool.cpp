#include "runtime/threads/ThreadPool.h"

#include "runtime/support/Process.h"
#include "runtime/threads/FloatMode.h"

namespace mc2::runtime {

ThreadPool::ThreadPool(int threads) {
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

void ThreadPool::borrow(const BorrowedThreads &threads,
                        const std::function<void(ThreadPool &)> &body) {
  ThreadPool pool(1);
  std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> hasBegun = false;
  std::atomic<int> guests = 0;
  auto lead = [&] {
    if (hasBegun.exchange(true))
      return;
    pool.started.ring();
    body(pool);
    pool.stopping = true;
    ++pool.generation;
    pool.started.ring();
  };
  auto join = [&] {
    if (std::this_thread::get_id() == caller)
      return lead();
    // A program's pool need not give the caller a share of the work.
    auto isLed = [&] { return hasBegun.load(); };
    if (!spinUntil(isLed))
      pool.started.sleepUnless(isLed, std::chrono::milliseconds(10));
    if (isLed())
      pool.serve(++guests);
  };
  threads.run(
      threads.closure, threads.count,
      [](void *job, int32_t) { (*static_cast<decltype(join) *>(job))(); },
      &join);
  lead();
}

void ThreadPool::run(int threads, int64_t count, mc2_task task, void *closure) {
  tasks.assign(threads, count, task, closure);
  door = open;
  ++generation;
  started.ring();

  tasks.work(0);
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
    if (thread < tasks.threads())
      tasks.work(thread);
    if (--door == 0)
      finished.ring();
  }
}

} // namespace mc2::runtime
