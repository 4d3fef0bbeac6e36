// Start-up, and ranks that disagree, are late or fail. Ranks are threads here.
#include "test/support/RunOp.h"

#include <latch>

namespace mc2::test {
namespace {

using namespace runtime;
using namespace std::chrono_literals;

Error callPlain(const char *op, Communicator &comm, int64_t rows,
                int64_t resultRows, int64_t columns, Type type = Type::F32) {
  Buffer x(type, rows, columns), y(type, resultRows, columns);
  return errorOf([&] {
    call(bundledOps(), op, &comm,
         std::array<const mc2_tensor *, 2>{&x.tensor(), &y.tensor()});
  });
}

Error allReduce(Communicator &comm, int64_t rows = 4, int64_t columns = 8,
                Type type = Type::F32) {
  return callPlain("all_reduce", comm, rows, rows, columns, type);
}

TEST(Communicator, SlotsFitInTwiceTheBufferSize) {
  for (int64_t megabytes : {1, 200})
    onRanks(2, testSettings(megabytes), [&](Communicator &comm) {
      int64_t used = comm.slotBytes() * 2 * MC2_ROUTE_COUNT;
      EXPECT_LE(used, 2 * megabytes << 20);
      EXPECT_GT(used, (2 * megabytes << 20) * 98 / 100);
    });
}

TEST(Communicator, DifferentBufferSizesFailAtStartUp) {
  std::string name = uniqueJobName();
  onThreads(3, [&](int rank) {
    EXPECT_THAT(errorOf([&] {
                  Communicator comm({name, rank, 3},
                                    testSettings(rank == 2 ? 5 : 1));
                }),
                isError(MC2_INVALID_ARGUMENT,
                        "HCCL_BUFFSIZE is 5 on rank 2, but 1 on rank 0"));
  });
}

TEST(Communicator, ARankThatNeverComesIsNamed) {
  std::string name = uniqueJobName();
  CommSettings settings{.connectTimeout = 1s};
  onThreads(2, [&](int thread) {
    EXPECT_THAT(
        errorOf([&] { Communicator comm({name, 2 * thread, 3}, settings); }),
        isError(MC2_TIMEOUT, "rank 1 did not join job .* within 1 s"));
  });
  settings.connectTimeout = 50ms;
  EXPECT_THAT(errorOf([&] { Communicator comm({name, 1, 2}, settings); }),
              isError(MC2_TIMEOUT, "rank 0 did not open job"));
}

TEST(Communicator, AJobNameServesOneCommunicatorAfterAnother) {
  std::string name = uniqueJobName() + std::string(200, 'x');
  onThreads(3, [&](int rank) {
    for (int turn = 0; turn < 20; ++turn) {
      Communicator comm({name, rank, 3}, testSettings());
      EXPECT_EQ(allReduce(comm).status(), MC2_OK);
    }
  });
}

TEST(Communicator, RanksThatDisagreeAllFailShowingBoth) {
  struct Case {
    std::function<Error(Communicator &)> odd;
    const char *signature;
  };
  for (const Case &each : std::vector<Case>{
           {[](Communicator &comm) { return allReduce(comm, 8, 4); },
            "all-reduce of 8x4 f32"},
           {[](Communicator &comm) { return allReduce(comm, 0, 8); },
            "all-reduce of 0x8 f32"},
           {[](Communicator &comm) { return allReduce(comm, 4, 8, Type::F16); },
            "all-reduce of 4x8 f16"},
           {[](Communicator &comm) {
              return callPlain("all_gather", comm, 1, 4, 8);
            },
            "all-gather of 4x8 f32"}})
    onRanks(3, testSettings(), [&](Communicator &comm) {
      Error error = comm.rank() == 1 ? each.odd(comm) : allReduce(comm);
      EXPECT_THAT(error.what(),
                  testing::AllOf(testing::HasSubstr("ranks disagree in call 1"),
                                 testing::HasSubstr("all-reduce of 4x8 f32"),
                                 testing::HasSubstr(each.signature)));
    });
}

TEST(Communicator, ResultsOfTheWrongSizeFailOnAllRanks) {
  onRanks(3, testSettings(), [&](Communicator &comm) {
    EXPECT_THAT(callPlain("all_gather", comm, 2, 7, 8).what(),
                testing::HasSubstr(
                    "the ranks hold 6 rows in all, but the result has 7"));
  });
  onRanks(3, testSettings(), [&](Communicator &comm) {
    EXPECT_THAT(callPlain("reduce_scatter", comm, 7, 2, 8).what(),
                testing::HasSubstr(
                    "rank 0 of 3 gets 3 of the 7 rows, but its result has 2"));
  });
}

TEST(Communicator, OneRanksBadArgumentIsFinalForAll) {
  onRanks(3, testSettings(), [&](Communicator &comm) {
    if (comm.rank() == 2)
      EXPECT_THAT(callPlain("all_reduce", comm, 4, 5, 8),
                  isError(MC2_INVALID_ARGUMENT, "has 5 rows"));
    else
      EXPECT_THAT(allReduce(comm),
                  isError(MC2_PEER_FAILED, "rank 2 .* reports: .* has 5 rows"));
    EXPECT_THAT(allReduce(comm).what(), testing::HasSubstr("has 5 rows"));
  });
}

TEST(Communicator, ALateRankIsNamedAfterTheTimeout) {
  std::latch othersGaveUp(2);
  onRanks(3, {.execTimeout = 50ms}, [&](Communicator &comm) {
    if (comm.rank() == 1)
      othersGaveUp.wait();
    EXPECT_THAT(
        allReduce(comm).what(),
        testing::ContainsRegex(
            R"(waited .* s for rank 1 .* in call 1, all_reduce \(all-reduce of 4x8 f32.*HCCL_EXEC_TIMEOUT)"));
    if (comm.rank() != 1)
      othersGaveUp.count_down();
  });
}

TEST(Communicator, ATimeoutBlamesTheRankThatHoldsUpTheOthers) {
  std::latch gaveUp(2);
  std::string name = uniqueJobName();
  onThreads(3, [&](int rank) {
    // Rank 0 waits for rank 1, which is itself waiting for rank 2.
    Communicator comm({name, rank, 3},
                      {.execTimeout = rank == 0 ? 500ms : 60s});
    Error error = errorOf([&] {
      comm.call([&] {
        comm.agree(Signature("test", Signature::Extents), 0);
        rank == 2 ? gaveUp.wait() : void(comm.read(MC2_ROUTE_ALL, rank + 1));
      });
    });
    if (rank != 2) {
      EXPECT_THAT(error.what(),
                  testing::ContainsRegex("rank 0 .* waited .* s for rank 2 "));
      gaveUp.count_down();
    }
  });
}

TEST(Communicator, ZeroMeansNoTimeLimit) {
  onRanks(2, {.execTimeout = 0ms}, [&](Communicator &comm) {
    std::this_thread::sleep_for(comm.rank() * 200ms);
    EXPECT_EQ(allReduce(comm).status(), MC2_OK);
  });
}

TEST(Communicator, ARankThatLeavesIsNamed) {
  onRanks(3, testSettings(), [&](Communicator &comm) {
    EXPECT_EQ(allReduce(comm).status(), MC2_OK);
    if (comm.rank() != 0)
      EXPECT_THAT(allReduce(comm),
                  isError(MC2_PEER_FAILED,
                          "rank 0 .* destroyed its communicator "
                          "before it finished call 2"));
  });
}

TEST(Communicator, GathersBytesOfAnyLength) {
  onRanks(3, testSettings(), [&](Communicator &comm) {
    auto bytesOf = [](int rank) {
      std::vector<std::byte> bytes(rank * 1'000'003);
      std::ranges::generate(bytes, [random = std::mt19937(rank)]() mutable {
        return std::byte(random());
      });
      return bytes;
    };
    auto gathered = gatherBytes(comm, bytesOf(comm.rank()), /*root=*/0);
    ASSERT_EQ(gathered.size(), comm.rank() == 0 ? 3U : 0U);
    for (int rank = 0; rank < std::ssize(gathered); ++rank)
      EXPECT_TRUE(gathered[rank] == bytesOf(rank));
  });
}

} // namespace
} // namespace mc2::test
