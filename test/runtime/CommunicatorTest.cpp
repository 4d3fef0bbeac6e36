// Ranks that disagree, are late or fail. Ranks are threads here.
#include "runtime/comm/collectives/Collectives.h"
#include "runtime/support/Interruption.h"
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
      // Two for each route, and two for sends.
      EXPECT_EQ(comm.slotBytes() * 2 * (MC2_ROUTE_COUNT + 1),
                2 * megabytes << 20);
    });
}

/// Each test runs on one server, and with each rank on its own.
class Calls : public testing::TestWithParam<int> {
protected:
  static void onRanks(int ranks, const Settings &settings,
                      const RankBody &body) {
    onServers(ranks, std::min(ranks, GetParam()), settings, body);
  }
};
INSTANTIATE_TEST_SUITE_P(Servers, Calls, testing::Values(1, 4),
                         testing::PrintToStringParamName());

TEST_P(Calls, AnInterruptedWaitFailsAllRanks) {
  std::latch interrupted(1);
  onRanks(2, testSettings(), [&](Communicator &comm) {
    if (comm.rank() == 1) {
      interrupted.wait();
      // Between servers, the news takes a moment.
      while (errorOf([&] { comm.throwIfUnusable(); }).status() == MC2_OK)
        std::this_thread::yield();
      EXPECT_THAT(errorOf([&] { barrier(comm); }),
                  isError(MC2_PEER_FAILED, "); seen by rank 0"));
      return;
    }
    setInterruptCheck([](void *) { return 1; }, nullptr);
    EXPECT_THAT(
        allReduce(comm),
        isError(MC2_ABORTED, "was interrupted while it waited for rank"));
    setInterruptCheck(nullptr, nullptr);
    interrupted.count_down();
  });
}

TEST_P(Calls, RanksThatDisagreeAllFailShowingBoth) {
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
            "all-gather of 4x8 f32"},
           {[](Communicator &comm) {
              comm.setLevel(1);
              return allReduce(comm);
            },
            "leaf 1, level 1"},
           {[](Communicator &comm) { return errorOf([&] { barrier(comm); }); },
            "barrier (level 3)"}})
    onRanks(4, testSettings(), [&](Communicator &comm) {
      Error error = comm.rank() == 1 ? each.odd(comm) : allReduce(comm);
      EXPECT_THAT(
          error.what(),
          testing::AllOf(testing::ContainsRegex("ranks disagree.* in call 1"),
                         testing::HasSubstr("all-reduce of 4x8 f32"),
                         testing::HasSubstr(each.signature)));
    });
}

TEST_P(Calls, RanksThatEachTakeThemselvesForTheRootDoNotWait) {
  // More than the slots hold, so that each would wait for the others to read.
  onRanks(4, testSettings(), [&](Communicator &comm) {
    std::vector<float> data(1 << 20);
    EXPECT_THAT(errorOf([&] {
                  broadcast(comm, data.data(), 1 << 20, MC2_F32, comm.rank());
                }).what(),
                testing::ContainsRegex(
                    R"(runs broadcast \(1048576 f32, root .*, but .* root )"));
  });
}

TEST_P(Calls, ResultsOfTheWrongSizeFailOnAllRanks) {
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

TEST_P(Calls, OneRanksBadArgumentIsFinalForAll) {
  onRanks(3, testSettings(), [&](Communicator &comm) {
    if (comm.rank() == 2)
      EXPECT_THAT(callPlain("all_reduce", comm, 4, 5, 8),
                  isError(MC2_INVALID_ARGUMENT, "has 5 rows"));
    else
      EXPECT_THAT(allReduce(comm),
                  isError(MC2_PEER_FAILED, "has 5 rows.*; seen by rank 2 "));
    EXPECT_THAT(allReduce(comm).what(), testing::HasSubstr("has 5 rows"));
  });
}

TEST_P(Calls, ALateRankIsNamedAfterTheTimeout) {
  std::latch othersGaveUp(2);
  onRanks(3, testSettings(1, {"HCCL_EXEC_TIMEOUT=0.05"}), [&](Communicator &comm) {
    if (comm.rank() == 1)
      othersGaveUp.wait();
    EXPECT_THAT(
        allReduce(comm),
        isError(
            MC2_TIMEOUT,
            R"(timed out waiting for rank 1 \(pid [0-9]+ on .+\) \(HCCL_EXEC_TIMEOUT is 0.05 s\); )"
            R"(seen by rank . .* in call 1, all_reduce \(all-reduce of 4x8 f32.*, after [0-9.]+ s of waiting)"));
    if (comm.rank() != 1)
      othersGaveUp.count_down();
  });
}

TEST(Communicator, TheTimeoutCoversAllWaitsOfACallAndNoIdleTime) {
  onRanks(2, testSettings(1, {"HCCL_EXEC_TIMEOUT=1"}), [&](Communicator &comm) {
    std::this_thread::sleep_for(1200ms);
    barrier(comm);
    Error error = errorOf([&] {
      comm.call("slow", [&] {
        for (int step = 0; step < 20; ++step) {
          std::this_thread::sleep_for(comm.rank() * 300ms);
          comm.agree({}, 0);
          comm.throwIfUnusable();
        }
      });
    });
    EXPECT_THAT(error, isError(MC2_TIMEOUT, "waiting for rank 1 .* in call 2"));
  });
}

TEST_P(Calls, ATimeoutBlamesTheRankThatHoldsUpTheOthers) {
  std::latch gaveUp(2);
  std::string name = uniqueJobName();
  onThreads(3, [&](int rank) {
    // Rank 0 waits for rank 1, which is itself waiting for rank 2.
    Communicator comm({.name = name,
                       .rank = rank,
                       .size = 3,
                       .server = std::to_string(rank % GetParam())},
                      testSettings(1, {rank == 0 ? "HCCL_EXEC_TIMEOUT=0.5"
                                                 : "HCCL_EXEC_TIMEOUT=60"}));
    Error error = errorOf([&] {
      comm.call("test", [&] {
        comm.agree({}, 0);
        rank == 2 ? gaveUp.wait() : void(comm.read(MC2_ROUTE_ALL, rank + 1));
      });
    });
    if (rank != 2) {
      EXPECT_THAT(error.what(), testing::ContainsRegex(
                                    "waiting for rank 2 .* seen by rank 0"));
      gaveUp.count_down();
    }
  });
}

TEST_P(Calls, ZeroMeansNoTimeLimit) {
  onRanks(2, testSettings(1, {"HCCL_EXEC_TIMEOUT=0"}), [&](Communicator &comm) {
    std::this_thread::sleep_for(comm.rank() * 200ms);
    EXPECT_EQ(allReduce(comm).status(), MC2_OK);
  });
}

TEST_P(Calls, AnotherThreadCanEndAWait) {
  std::latch waiting(2);
  onRanks(3, testSettings(), [&](Communicator &comm) {
    if (comm.rank() == 0) {
      waiting.wait();
      comm.abort({MC2_ABORTED, "the user pressed Ctrl-C"});
      EXPECT_EQ(allReduce(comm).status(), MC2_ABORTED);
      return;
    }
    waiting.count_down();
    EXPECT_THAT(allReduce(comm),
                isError(MC2_PEER_FAILED, "Ctrl-C; reported by rank 0"));
  });
}

TEST(Communicator, TwoThreadsInOneAreRefused) {
  onRanks(1, testSettings(), [&](Communicator &comm) {
    comm.call("outer", [&] {
      std::thread([&] {
        EXPECT_THAT(allReduce(comm),
                    isError(MC2_INVALID_ARGUMENT,
                            "while another thread was in a call"));
      }).join();
    });
  });
}

TEST(Communicator, ThoseOfDifferentThreadsDoNotDisturbEachOther) {
  onThreads(3, [](int group) {
    onRanks(3, testSettings(), [&](Communicator &comm) {
      for (int turn = 0; turn < 100; ++turn) {
        std::vector<int> values(20'000, group * 1000 + turn);
        runtime::allReduce(comm, values.data(), values.data(), 20'000, MC2_I32,
                           MC2_SUM);
        ASSERT_EQ(std::ranges::count(values, 3 * (group * 1000 + turn)),
                  20'000);
      }
    });
  });
}

TEST_P(Calls, ARankThatLeavesIsNamed) {
  onRanks(3, testSettings(), [&](Communicator &comm) {
    EXPECT_EQ(allReduce(comm).status(), MC2_OK);
    if (comm.rank() != 0)
      EXPECT_THAT(allReduce(comm),
                  isError(MC2_PEER_FAILED,
                          "rank 0 .* destroyed its communicator.* in call 2"));
  });
}

TEST_P(Calls, GathersBytesOfAnyLength) {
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
