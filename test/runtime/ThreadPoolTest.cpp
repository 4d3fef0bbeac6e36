#include "runtime/threads/ThreadPool.h"

#include "runtime/kernel/Context.h"
#include "runtime/support/Process.h"
#include "test/support/RunOp.h"

#include <latch>
#include <sys/wait.h>
#include <xmmintrin.h>

/// A forked child cannot help leaking what other threads held.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __lsan_is_turned_off() {
  return mc2::runtime::forkGeneration() != 0;
}

namespace mc2::test {
namespace {

template <typename Task>
void runTasks(runtime::ThreadPool &pool, int threads, int64_t count,
              Task task) {
  pool.run(
      threads, count,
      [](void *closure, int64_t index, int64_t thread) {
        (*static_cast<Task *>(closure))(index, thread);
      },
      &task);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  runtime::ThreadPool pool(5);
  for (int round = 0; round < 3000; ++round) {
    int threads = 1 + round % 5;
    std::vector<int> runs(round % 37);
    runTasks(pool, threads, std::ssize(runs),
             [&](int64_t task, int64_t thread) {
               runs[task] += thread < threads ? 1 : 100;
             });
    ASSERT_THAT(runs, testing::Each(1));
    if (round % 500 == 0)
      usleep(2000); // Lets the helpers fall asleep.
  }
}

TEST(ThreadPool, HelpersTakePartInTheContractsFloatMode) {
  constexpr unsigned standard = 0x1F80, flushToZero = 0x8040,
                     statusFlags = 0x3F;
  _mm_setcsr(standard | flushToZero); // New threads inherit it.
  runtime::ThreadPool pool(3);
  _mm_setcsr(standard);
  std::latch allInside(3);
  std::array<unsigned, 3> modes{};
  runTasks(pool, 3, 3, [&](int64_t, int64_t thread) {
    modes.at(thread) = _mm_getcsr() & ~statusFlags;
    allInside.arrive_and_wait();
  });
  EXPECT_THAT(modes, testing::Each(standard));
}

TEST(ThreadPool, TheProgramsThreadsComputeInTheContractsFloatMode) {
  int mostThreads = 0;
  mc2_run_on_threads runOnOwn = [](void *closure, int32_t count,
                                   void (*work)(void *, int32_t), void *job) {
    int &most = *static_cast<int *>(closure);
    most = std::max(most, count);
    onThreads(count, [&](int index) {
      constexpr unsigned roundUp = 0x5F80;
      _mm_setcsr(roundUp);
      work(job, index);
      EXPECT_EQ(_mm_getcsr() & ~0x3F, roundUp);
    });
  };
  Problem problem = reference::sampleProblem(Type::F32, 40, 300, 900);
  Conditions conditions{.target = "generic", .threads = 4};
  conditions.prepare = [&] {
    runtime::Context::ofThisThread().borrowThreads({runOnOwn, &mostThreads, 3});
  };
  conditions.check = [](runtime::Communicator &) {
    runtime::Context::ofThisThread().borrowThreads({});
  };
  EXPECT_TRUE(sameBits(run(problem, conditions), matmul(problem)));
  EXPECT_EQ(mostThreads, 3);
}

/// A program's pool may give the caller any share of the work, or none.
TEST(ThreadPool, HeldThreadsServeAllLoopsInOneCallOfTheirPool) {
  struct Pool {
    bool includesCaller;
    int calls = 0;
  };
  mc2_run_on_threads runOnOwn = [](void *closure, int32_t count,
                                   void (*work)(void *, int32_t), void *job) {
    auto &pool = *static_cast<Pool *>(closure);
    ++pool.calls;
    std::vector<std::jthread> threads;
    for (int index = pool.includesCaller; index < count; ++index)
      threads.emplace_back(work, job, index);
    if (pool.includesCaller)
      work(job, 0);
  };
  Problem problem = reference::sampleProblem(Type::F32, 40, 300, 900);
  Buffer x(Type::F32, problem.x), w(Type::F32, problem.w);
  runtime::Context &context = runtime::Context::ofThisThread();
  for (bool includesCaller : {true, false}) {
    Pool pool{includesCaller};
    Buffer y(Type::F32, 40, 900);
    context.borrowThreads({runOnOwn, &pool, 3});
    context.holdThreads([&] {
      for (int round = 0; round < 3; ++round)
        runtime::call(bundledOps(), "matmul", nullptr,
                      std::array<const mc2_tensor *, 5>{&x.tensor(),
                                                        &w.tensor(), nullptr,
                                                        nullptr, &y.tensor()},
                      {.threads = 3});
    });
    context.borrowThreads({});
    EXPECT_TRUE(sameBits(y.read(), matmul(problem)));
    EXPECT_EQ(pool.calls, 1);
  }
}

TEST(ThreadPool, AForkedChildComputesAndExits) {
  Problem problem = reference::sampleProblem(Type::F32, 40, 300, 300);
  Matrix expected = matmul(problem);
  auto isRight = [&] {
    Buffer x(Type::F32, problem.x), w(Type::F32, problem.w),
        y(Type::F32, 40, 300);
    runtime::call(bundledOps(), "matmul", nullptr,
                  std::array<const mc2_tensor *, 5>{
                      &x.tensor(), &w.tensor(), nullptr, nullptr, &y.tensor()},
                  {.threads = 2});
    return static_cast<bool>(sameBits(y.read(), expected));
  };
  ASSERT_TRUE(isRight());
  std::fflush(nullptr);
  for (bool computes : {true, false}) {
    pid_t child = fork();
    if (child == 0) {
      alarm(60);
      std::exit(!computes || isRight() ? 0 : 1); // Runs the pool's destructor.
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

} // namespace
} // namespace mc2::test
