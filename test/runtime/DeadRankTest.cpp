// Ranks that are killed. This process is one rank, and forks the victim.
#include "test/support/RunOp.h"

#include <csignal>
#include <sys/wait.h>

namespace mc2::test {
namespace {

using namespace runtime;

void matmulAllReduce(Communicator &comm) {
  Buffer x(Type::F32, 300, 100), w(Type::F32, 100, 900), y(Type::F32, 300, 900);
  call(bundledOps(), "matmul_all_reduce", &comm,
       std::array<const mc2_tensor *, 5>{&x.tensor(), &w.tensor(), nullptr,
                                         nullptr, &y.tensor()});
}

/// Runs `victim` in a child process as rank `victimRank` of 3. Expects the
/// other two, which call until it fails, to name it.
void expectNamed(int victimRank,
                 const std::function<void(Communicator &)> &victim) {
  std::string name = uniqueJobName();
  pid_t pid = fork();
  if (pid == 0) {
    errorOf([&] {
      Communicator comm({name, victimRank, 3}, testSettings());
      victim(comm);
    });
    _exit(1);
  }
  onThreads(3, [&](int rank) {
    if (rank == victimRank)
      return;
    Communicator comm({name, rank, 3}, testSettings());
    Error error = errorOf([&] {
      while (true)
        matmulAllReduce(comm);
    });
    EXPECT_THAT(
        error,
        isError(
            MC2_PEER_FAILED,
            fmt::format(R"(rank {} \(pid {} on .+\) died; seen by .* in call )"
                        R"([0-9]+, matmul_all_reduce)",
                        victimRank, pid)));
  });
  int status = 0;
  waitpid(pid, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status));
}

TEST(DeadRank, BetweenCalls) {
  for (int rank : {0, 2})
    expectNamed(rank, [](Communicator &comm) {
      matmulAllReduce(comm);
      raise(SIGKILL);
    });
}

TEST(DeadRank, AtAnyMomentOfACall) {
  for (int trial = 0; trial < 12; ++trial)
    expectNamed(trial % 3, [&](Communicator &comm) {
      matmulAllReduce(comm);
      ualarm(500 + 700 * trial, 0);
      while (true)
        matmulAllReduce(comm);
    });
}

TEST(DeadRank, WhoseForkedChildLivesOn) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  FileDescriptor readEnd(ends[0]), writeEnd(ends[1]);
  expectNamed(1, [&](Communicator &comm) {
    matmulAllReduce(comm);
    if (fork() != 0)
      raise(SIGKILL);
    // Holds all of the rank's descriptors until the test closes the pipe.
    writeEnd = {};
    char byte = 0;
    _exit(static_cast<int>(read(readEnd.get(), &byte, 1)));
  });
}

} // namespace
} // namespace mc2::test
