// Links that are cut at exact places. Real cuts are in hosts.py.
#include "runtime/comm/collectives/Collectives.h"
#include "runtime/comm/collectives/Transfers.h"
#include "test/support/PlainOps.h"
#include "test/support/RunOp.h"

#include <filesystem>
#include <fmt/format.h>
#include <latch>

/// If a retry is abandoned just as libfabric's tcp provider has accepted a
/// connection, and before it has read the request, the provider loses both.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char *__lsan_default_suppressions() {
  return "leak:libfabric.so";
}

namespace mc2::test {
namespace {

using namespace runtime;
using namespace std::chrono_literals;

constexpr PlainCall smallSum{PlainOp::AllReduce, 10, 1};

/// What a rank of two sends in that call: its posting with two headers; the
/// payload with two; and the counters for its release and its finish.
constexpr int64_t header = sizeof(Update);
constexpr int64_t postingEnd = 2 * header + sizeof(Progress::Posting::Content);
constexpr int64_t payloadEnd = postingEnd + header + 40;
constexpr int64_t callEnd = payloadEnd + 3 * header;

std::string cutAfter(int64_t bytes) {
  return fmt::format("MC2_CUT_LINKS=1:0:data:{}", bytes);
}

/// Before anything, in a header, in a signature, before the first tile, in a
/// payload, before the last acknowledgement, in it, and between two calls.
constexpr std::array<int64_t, 8> steps{0,
                                       5,
                                       header + 9,
                                       postingEnd,
                                       payloadEnd - 7,
                                       callEnd - header,
                                       callEnd - 1,
                                       callEnd};

TEST(Retry, MendsACutAtEveryStep) {
  for (int64_t bytes : steps)
    onServers(2, 2, retrySettings({cutAfter(bytes)}), [&](Communicator &comm) {
      for (uint64_t seed : {1, 2, 3})
        EXPECT_TRUE(runPlain(comm, {PlainOp::AllReduce, 10, seed})) << bytes;
      EXPECT_EQ(comm.count(MC2_COUNTER_LINK_FAILURES), 1) << bytes;
      EXPECT_EQ(comm.count(MC2_COUNTER_RETRIES), 1) << bytes;
      EXPECT_LE(comm.count(MC2_COUNTER_RERUNS), 1) << bytes;
      if (bytes < payloadEnd)
        EXPECT_EQ(comm.count(MC2_COUNTER_RERUNS), 1) << bytes;
    });
}

TEST(Retry, LeavesNoDescriptorOpen) {
  auto countAfterARetry = [] {
    onServers(2, 2, retrySettings({cutAfter(postingEnd)}),
              [](Communicator &comm) {
                EXPECT_TRUE(runPlain(comm, smallSum));
                EXPECT_EQ(comm.count(MC2_COUNTER_RETRIES), 1);
              });
    return std::ranges::distance(
        std::filesystem::directory_iterator("/proc/self/fd"));
  };
  auto first = countAfterARetry();
  EXPECT_EQ(countAfterARetry(), first);
}

TEST(Retry, WithoutItEveryRankGetsAnErrorFromThisCallOrTheNext) {
  for (int64_t bytes : steps)
    onServers(
        2, 2, testSettings(1, {cutAfter(bytes)}), [&](Communicator &comm) {
          EXPECT_THAT(
              errorOf([&] {
                for (int call = 0; call < 2; ++call)
                  EXPECT_TRUE(runPlain(comm, smallSum));
              }),
              isError(MC2_LINK_FAILED,
                      "link from rank . .* to rank . .* failed: .*; no retry: "
                      "retry is off between servers"))
              << bytes;
        });
}

TEST(Retry, APeerThatHasReturnedNeedNotCallAgain) {
  // Rank 1 returns, for all that it can see, and rank 0 lacks its last word.
  for (bool staysIdle : {true, false}) {
    std::latch done(2);
    onServers(2, 2, retrySettings({cutAfter(callEnd - header)}),
              [&](Communicator &comm) {
                EXPECT_TRUE(runPlain(comm, smallSum));
                if (staysIdle)
                  done.arrive_and_wait();
              });
  }
}

TEST(Retry, ALeavingRankLingersUntilItsPeerKnows) {
  onServers(2, 2,
            retrySettings({cutAfter(callEnd - header) + ",1:0:control:1"}),
            [&](Communicator &comm) { EXPECT_TRUE(runPlain(comm, smallSum)); });
}

TEST(Retry, CutsBetweenCallsEachHaveTheirOwnRetries) {
  Settings settings = retrySettings(
      {fmt::format("{},1:0:data:{}", cutAfter(callEnd), 2 * callEnd)});
  onServers(2, 2, settings, [&](Communicator &comm) {
    for (int64_t call = 1; call <= 2; ++call) {
      EXPECT_TRUE(runPlain(comm, smallSum));
      while (comm.count(MC2_COUNTER_RETRIES) < call)
        std::this_thread::sleep_for(1ms);
    }
    EXPECT_TRUE(runPlain(comm, smallSum));
    EXPECT_EQ(comm.count(MC2_COUNTER_RETRIES), 2);
  });
}

TEST(Retry, ACutDuringTheRetryTakesAnotherUntilTheyAreUsedUp) {
  for (int most : {1, 2, 3, 4}) {
    Settings settings =
        retrySettings({cutAfter(30) + ",1:0:data:60,1:0:data:90"});
    settings.retry.maxCount = most;
    onServers(2, 2, settings, [&](Communicator &comm) {
      Error error = errorOf([&] { EXPECT_TRUE(runPlain(comm, smallSum)); });
      EXPECT_EQ(error.status(), most >= 3 ? MC2_OK : MC2_LINK_FAILED);
      if (most < 3)
        EXPECT_THAT(error.what(),
                    testing::HasSubstr(fmt::format(
                        "retries are used up (MaxCnt is {}", most)));
      EXPECT_EQ(comm.count(MC2_COUNTER_RETRIES), std::min(most, 3));
    });
  }
}

TEST(Retry, TheWaitForItDoesNotCountTowardTheTimeout) {
  Settings settings = retrySettings({cutAfter(30), "HCCL_EXEC_TIMEOUT=1",
                                     "HCCL_OP_RETRY_PARAMS=HoldTime:1500"});
  onServers(2, 2, settings,
            [](Communicator &comm) { EXPECT_TRUE(runPlain(comm, smallSum)); });
}

TEST(Retry, SaysWhichConditionFailed) {
  auto sum = [](Communicator &comm) { EXPECT_TRUE(runPlain(comm, smallSum)); };
  auto sumInPlaceOnOneRank = [](Communicator &comm) {
    EXPECT_TRUE(runPlain(comm, {PlainOp::AllReduce, 10, 1, comm.rank() == 0}));
  };
  auto sendToFirst = [](Communicator &comm) {
    int value = 0;
    std::array message{mc2_message{&value, 1, MC2_I32, 1 - comm.rank()}};
    comm.rank() == 1 ? sendAndReceive(comm, message, {})
                     : sendAndReceive(comm, {}, message);
  };
  struct Case {
    int ranks, supernodes;
    const char *soc, *levels;
    RankBody body;
    const char *reason;
  };
  for (const Case &each : std::vector<Case>{
           {2, 1, "host", "L1:1", sumInPlaceOnOneRank,
            "the output overlaps the input"},
           {2, 1, "host", "L1:1", sendToFirst,
            "sends and receives are not re-executed"},
           {2, 1, "host", "L2:1", sum, "retry is off between servers"},
           {2, 2, "host", "L1:1", sum, "retry is off across supernodes"},
           {3, 2, "host", "L2:1", sum, nullptr},
           {2, 1, "ascend910_93", "L1:1", sum, nullptr},
           {3, 1, "ascend910_93", "L1:1", sum,
            "ascend910_93 .* only if all traffic is between servers"},
           {2, 2, "ascend910_93", "L1:1,L2:1", sum,
            "ascend910_93 does not re-execute across supernodes"},
           {2, 1, "ascend910b", "L1:1", sum,
            "ascend910b .* does not support re-execution"}}) {
    Settings settings =
        retrySettings({cutAfter(5), fmt::format("MC2_SOC={}", each.soc),
                       fmt::format("HCCL_OP_RETRY_ENABLE={}", each.levels)});
    std::string name = uniqueJobName();
    onThreads(each.ranks, [&](int rank) {
      Communicator comm({.name = name,
                         .rank = rank,
                         .size = each.ranks,
                         .server = std::to_string(rank % 2),
                         .supernode = std::to_string(rank % each.supernodes)},
                        settings);
      EXPECT_THAT(errorOf([&] { each.body(comm); }),
                  isError(each.reason ? MC2_LINK_FAILED : MC2_OK,
                          each.reason ? fmt::format("no retry: {}", each.reason)
                                      : "no error"));
    });
  }
}

/// Up to three cuts on links between servers, at most `bytes` into them.
std::string randomCuts(std::mt19937 &random, int ranks, int servers,
                       int64_t bytes) {
  std::vector<std::string> cuts;
  for (size_t count = 1 + random() % 3; cuts.size() < count;) {
    int rank = static_cast<int>(random() % ranks),
        peer = static_cast<int>(random() % ranks);
    // A control link carries nothing until the first cut.
    bool isControl = !cuts.empty() && random() % 2;
    if (rank * servers / ranks != peer * servers / ranks)
      cuts.push_back(fmt::format("{}:{}:{}:{}", rank, peer,
                                 isControl ? "control" : "data",
                                 random() % (isControl      ? 600
                                             : random() % 2 ? 700
                                                            : bytes)));
  }
  return fmt::format("{}", fmt::join(cuts, ","));
}

/// Ten batches of 50 runs, half of them on kernels.
class SeededCuts : public testing::TestWithParam<int> {
protected:
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  static constexpr int runs = 4;
#else
  static constexpr int runs = 25;
#endif
  static constexpr std::array<std::pair<int, int>, 3> layouts{
      {{2, 2}, {3, 3}, {4, 2}}};
};
INSTANTIATE_TEST_SUITE_P(Batch, SeededCuts, testing::Range(0, 10));

TEST_P(SeededCuts, KernelsGiveTheSameBits) {
  std::mt19937 random(GetParam());
  std::atomic<int64_t> reruns = 0;
  for (int trial = 0; trial < runs; ++trial) {
    auto [ranks, servers] = layouts[random() % layouts.size()];
    Problem problem = reference::sampleProblem(
        allTypes[random() % 3], 1 + random() % 600, 150, 70, random());
    Conditions conditions{
        .op = allOps[1 + random() % 3],
        .ranks = ranks,
        .servers = servers,
        .cuts = randomCuts(random, ranks, servers, problem.x.rows * 150),
        .check = [&](Communicator &comm) {
          reruns += comm.count(MC2_COUNTER_RERUNS);
        }};
    Matrix y;
    ASSERT_THAT(errorOf([&] { y = run(problem, conditions); }),
                isError(MC2_OK, "no error"))
        << conditions;
    ASSERT_TRUE(sameBits(y, matmul(problem))) << conditions;
  }
  EXPECT_GE(reruns, runs / 2);
}

TEST_P(SeededCuts, PlainCollectivesGiveTheSameBitsOrWithoutRetryAnError) {
  std::mt19937 random(100 + GetParam());
  for (int trial = 0; trial < runs; ++trial) {
    auto [ranks, servers] = layouts[random() % layouts.size()];
    std::string cuts = randomCuts(random, ranks, servers, 100'000);
    Settings settings = retrySettings({"MC2_CUT_LINKS=" + cuts});
    settings.retry.maxCount = 10;
    settings.retry.betweenServers = trial % 5 != 0;
    onServers(
        ranks, servers, settings, [&, seed = random()](Communicator &comm) {
          std::mt19937 common(seed), own(seed + comm.rank());
          Error error = errorOf([&] {
            // Enough to get to any of the cuts.
            for (int call = 0;
                 call < 6 || (!settings.retry.betweenServers && call < 1000);
                 ++call) {
              std::this_thread::sleep_for((own() % 3 == 0 ? own() % 15 : 0) *
                                          1ms);
              auto op = static_cast<PlainOp>(common() % plainOpCount);
              int64_t count = common() % 2 ? 10 : common() % 40'000;
              ASSERT_TRUE(runPlain(comm, {op, count, common() % 100})) << cuts;
            }
          });
          EXPECT_EQ(error.status(),
                    settings.retry.betweenServers ? MC2_OK : MC2_LINK_FAILED)
              << cuts << ": " << error.what();
        });
  }
}

} // namespace
} // namespace mc2::test
