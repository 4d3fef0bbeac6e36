// How ranks find each other, through the public API.
#include "mc2/runtime.hpp"
#include "runtime/comm/sockets/Tcp.h"
#include "test/support/Ranks.h"

#include <barrier>

namespace mc2::test {
namespace {

using runtime::uniqueJobName;

/// The sum of all ranks' `value`.
int total(mc2_comm *comm, int value) {
  check(mc2_all_reduce(comm, &value, &value, 1, MC2_I32, MC2_SUM));
  return value;
}

Error failureOf(const std::function<void()> &body) {
  try {
    body();
  } catch (const Error &error) {
    return error;
  }
  return {MC2_OK, "no error"};
}

TEST(Startup, DifferentBufferSizesFailOnAllRanks) {
  std::string name = uniqueJobName();
  onThreads(4, [&](int rank) {
    EXPECT_THAT(failureOf([&] {
                  Communicator(
                      name, rank, 4,
                      {rank == 2 ? "HCCL_BUFFSIZE=5" : "HCCL_BUFFSIZE=1"});
                }),
                isError(MC2_INVALID_ARGUMENT,
                        "HCCL_BUFFSIZE is 5 on rank 2 .*, but 1 on rank 0"));
  });
}

TEST(Startup, OneRanksBadSettingFailsAll) {
  std::string name = uniqueJobName();
  std::barrier together(4);
  onThreads(4, [&](int rank) {
    together.arrive_and_wait();
    EXPECT_THAT(failureOf([&] {
                  Communicator(
                      name, rank, 4,
                      {rank == 2 ? "HCCL_BUFFSIZE=0" : "HCCL_BUFFSIZE=1"});
                }),
                isError(MC2_INVALID_ARGUMENT, "HCCL_BUFFSIZE .*is '0'"));
  });
  EXPECT_THAT(failureOf([&] { Communicator(name, 1, 4, {"HCCL_BUFFSIZE=0"}); }),
              isError(MC2_INVALID_ARGUMENT, "HCCL_BUFFSIZE .*is '0'"));
}

TEST(Startup, ABufferThatDoesNotFitFailsAll) {
  std::string name = uniqueJobName();
  onThreads(2, [&](int rank) {
    EXPECT_THAT(
        failureOf(
            [&] { Communicator(name, rank, 2, {"HCCL_BUFFSIZE=2000000000"}); }),
        isError(MC2_OUT_OF_MEMORY, "cannot map .*HCCL_BUFFSIZE is 2000000000"));
  });
}

TEST(Startup, ARankThatNeverComesIsNamed) {
  for (int absent : {0, 2}) {
    std::string name = uniqueJobName();
    onThreads(4, [&](int rank) {
      // The least patient rank sets the time for all.
      const char *timeout =
          rank == 3 ? "HCCL_CONNECT_TIMEOUT=1" : "HCCL_CONNECT_TIMEOUT=500";
      if (rank != absent)
        EXPECT_THAT(
            failureOf([&] { Communicator(name, rank, 4, {timeout}); }),
            isError(MC2_TIMEOUT,
                    fmt::format("^rank {} did not join within", absent)));
    });
  }
}

TEST(Startup, RanksThatDoNotFitAreRefused) {
  std::string name = uniqueJobName();
  onThreads(2, [&](int rank) {
    EXPECT_THAT(
        failureOf([&] { Communicator(name, rank, 2 + rank); }),
        isError(MC2_INVALID_ARGUMENT, "expects . ranks, but another expects"));
  });
  onThreads(2, [&](int) {
    EXPECT_THAT(failureOf([&] { Communicator(name + "twice", 1, 2); }),
                isError(MC2_INVALID_ARGUMENT, "has both rank 1 .* and rank 1"));
  });
  EXPECT_THAT(failureOf([&] { Communicator(name, 2, 2); }),
              isError(MC2_INVALID_ARGUMENT, "rank 2 is outside"));
  EXPECT_THAT(failureOf([&] { Communicator(name, 0, 129); }),
              isError(MC2_INVALID_ARGUMENT, "1 to 128 ranks"));
}

TEST(Startup, ANameServesOneCommunicatorAfterAnother) {
  std::string name = uniqueJobName() + std::string(200, 'x');
  onThreads(3, [&](int rank) {
    for (int turn = 0; turn < 30; ++turn)
      EXPECT_EQ(total(Communicator(name, rank, 3), turn), 3 * turn);
  });
}

TEST(Startup, JobsWithDifferentTokensNeverMeet) {
  std::string name = uniqueJobName();
  onThreads(6, [&](int thread) {
    int job = thread % 3;
    Communicator comm(name, thread / 3, 2,
                      {fmt::format("MC2_JOB_TOKEN=secret {}", job)});
    EXPECT_EQ(total(comm, 1 << job), 2 << job);
  });
}

TEST(Startup, JobsWithDifferentRootsNeverMeet) {
  std::vector<runtime::Socket> reserved;
  std::vector<std::string> roots;
  for (int job = 0; job < 3; ++job) {
    reserved.push_back(
        runtime::listenTcp(runtime::Address::loopback(), std::array{0}));
    roots.push_back("MC2_ROOT=" +
                    runtime::boundAddress(reserved.back()).describe());
  }
  reserved.clear();
  onThreads(6, [&](int thread) {
    int job = thread % 3;
    EXPECT_EQ(total(Communicator("", thread / 3, 2, {roots[job]}), 1 << job),
              2 << job);
  });
}

TEST(Startup, AnIdJoinsManyRanks) {
  mc2_job_id id;
  check(mc2_job_id_create(&id));
  // Ranks in one process share its limit on descriptors.
  constexpr int ranks = 24;
  onThreads(ranks, [&](int rank) {
    EXPECT_EQ(
        total(Communicator::fromId(id, rank, ranks, {"HCCL_BUFFSIZE=1"}), rank),
        ranks * (ranks - 1) / 2);
  });
  EXPECT_THAT(failureOf([] { Communicator::fromId({}, 0, 2); }),
              isError(MC2_INVALID_ARGUMENT, "root info.* not copied whole"));
}

TEST(Startup, WithoutALauncherThereIsOneRank) {
  EXPECT_EQ(Communicator::fromLauncher().size(), 1);
}

/// What a framework's all-gather does, for threads.
struct Board {
  static constexpr int ranks = 4;
  struct Seat {
    Board *board;
    int rank;
  };

  static int gather(void *closure, const void *own, void *all, size_t bytes) {
    auto [board, rank] = *static_cast<Seat *>(closure);
    board->posted[rank] = own;
    board->together.arrive_and_wait();
    for (int peer = 0; peer < ranks; ++peer)
      std::memcpy(static_cast<char *>(all) + peer * bytes, board->posted[peer],
                  bytes);
    board->together.arrive_and_wait();
    return 0;
  }

  std::array<const void *, ranks> posted{};
  std::barrier<> together{ranks};
};

TEST(Startup, ACallbackCarriesTheHandshakeAndAnyFailure) {
  Board board;
  onThreads(Board::ranks, [&](int rank) {
    Board::Seat seat{&board, rank};
    auto join = [&](const std::string &setting, const char *token = "") {
      return Communicator::withAllGather(
          Board::gather, &seat, rank, Board::ranks,
          {setting, fmt::format("MC2_JOB_TOKEN={}", token)});
    };
    EXPECT_EQ(total(join("HCCL_BUFFSIZE=1"), rank), 6);
    EXPECT_THAT(
        failureOf([&] { join(rank == 1 ? "MC2_SOC=z80" : "MC2_SOC=host"); }),
        isError(MC2_INVALID_ARGUMENT, "is 'z80'"));
    std::string server = fmt::format("MC2_SERVER_ID={}", rank % 2);
    EXPECT_EQ(total(join(server), rank), 6);
    EXPECT_EQ(total(join(server, "shared"), rank), 6);
    EXPECT_THAT(
        failureOf([&] { join(server, rank == 2 ? "other" : "shared"); }),
        isError(MC2_INVALID_ARGUMENT, "MC2_JOB_TOKEN differs"));
  });
  auto broken = [](void *, const void *, void *, size_t) { return 7; };
  EXPECT_THAT(
      failureOf([&] { Communicator::withAllGather(broken, nullptr, 0, 2); }),
      isError(MC2_SYSTEM_ERROR, "callback returned 7"));
}

TEST(Startup, SubsetsNumberTheirRanksByTheList) {
  std::string name = uniqueJobName();
  onThreads(5, [&](int rank) {
    Communicator::Settings server{fmt::format("MC2_SERVER_ID={}", rank / 3)};
    Communicator world(name, rank, 5, server);
    if (rank != 4) {
      Communicator pair = world.subset({rank % 2 + 2, rank % 2}, server);
      EXPECT_EQ(pair.rank(), 1 - rank / 2);
      EXPECT_EQ(total(pair, rank), rank % 2 == 0 ? 2 : 4);
    }
    EXPECT_EQ(total(world, rank), 10);
  });
}

} // namespace
} // namespace mc2::test
