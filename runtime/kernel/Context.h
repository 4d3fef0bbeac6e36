// The runtime's side of mc2_context.
#ifndef MC2_RUNTIME_KERNEL_CONTEXT_H
#define MC2_RUNTIME_KERNEL_CONTEXT_H

#include "runtime/comm/Exchange.h"
#include "runtime/comm/Schedule.h"
#include "runtime/kernel/Executor.h"
#include "runtime/threads/ThreadPool.h"

#include <exception>

namespace mc2::runtime {

/// Each calling thread has one, with its own scratch and helper threads, so
/// that callers never wait for each other.
class Context : private mc2_context {
public:
  static Context &ofThisThread();

  /// For calls on the CPU.
  Workspace &workspace() { return scratch; }
  void borrowThreads(const BorrowedThreads &offered) {
    if (!isRunning && !held)
      borrowed = offered;
  }
  /// See mc2_hold_threads.
  void holdThreads(const std::function<void()> &body);
  bool borrowsThreads() const { return borrowed.run; }

  struct Invocation {
    std::string_view op;
    mc2_entry_function entry;
    const mc2_buffer *buffers;
    Executor *executor;
    Communicator *comm;
    /// Of the host.
    int threads;
    int64_t features;
    int level;
    std::span<const Shard> shards;
    bool communicates;
  };
  /// An interrupt check can run any code, in the middle of a kernel.
  void requireIdle(std::string_view op) const;
  /// Runs a kernel in the contract's floating-point mode.
  void run(const Invocation &invocation);

private:
  Context();
  ~Context() { forgetPoolAfterFork(); }
  void forgetPoolAfterFork();
  template <auto Method>
  struct Callback;

  void *onAllocate(int64_t bytes) { return callsScratch->push(bytes); }
  void onDeallocate() { callsScratch->pop(); }
  void onParallel(int64_t tasks, int64_t cost, mc2_task task, void *closure);
  const mc2_plan *onPlan(int64_t leaf, int64_t terms);
  const int64_t *onTotalSize(int64_t size);
  int64_t onShareSize(int64_t size);
  const mc2_schedule *onSchedule(const mc2_collective *collective);
  const mc2_tile *onTile(int64_t index) { return &tiles.tile(index); }
  const mc2_slot *onAcquire(int64_t route, int64_t index) {
    return &tiles.acquire(route, index);
  }
  void onPublish(int64_t route) { tiles.publish(route); }
  const mc2_parts *onWait(int64_t route, int64_t index) {
    return &tiles.wait(route, index);
  }
  void onRelease(int64_t route) { tiles.release(route); }

  const int64_t *onExchange(const mc2_exchange *given) {
    rows.begin(*current.comm, flushedTransport(), *given);
    return &rows.mover().phases();
  }
  const mc2_runs *onDue(int64_t iteration) {
    return &rows.mover().due(iteration);
  }
  const mc2_runs *onAdvance(int64_t iteration) {
    return &rows.mover().advance(iteration);
  }

  const mc2_launch *onLaunch(const mc2_launch *given);
  const void *onUpload(const void *data, int64_t bytes, int64_t isConstant) {
    return current.executor->upload(data, bytes, isConstant != 0);
  }
  const void *onDownload(const void *data, int64_t bytes) {
    return current.executor->download(data, bytes);
  }
  const void *onTensorMap(const mc2_tensor_map *map) {
    return current.executor->tensorMap(*map);
  }

  Transport &flushedTransport();
  void endTransport();
  int64_t onEndAttempt();
  void onReject(const char *message, int64_t first, int64_t second,
                int64_t third, int64_t fourth);

  Invocation current{};
  bool isRunning = false;
  /// The blocks of scratch that the caller took before the kernel began.
  size_t callersBlocks = 0;
  std::exception_ptr failure;
  /// Tasks may fail at the same time.
  std::mutex failing;
  Workspace scratch;
  /// That, or the scratch on a card.
  Workspace *callsScratch = nullptr;
  std::unique_ptr<ThreadPool> pool;
  uint64_t poolGeneration = 0;
  BorrowedThreads borrowed;
  Tasks borrowersTasks;
  /// The borrowed threads, while they are held.
  ThreadPool *held = nullptr;
  Plan wholePlan;
  mc2_plan wholePlanView{};
  Schedule tiles;
  Exchange rows;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_CONTEXT_H
