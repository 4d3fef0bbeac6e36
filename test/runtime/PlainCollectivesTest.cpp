#include "runtime/comm/collectives/Collectives.h"
#include "runtime/comm/collectives/Transfers.h"
#include "test/support/PlainOps.h"
#include "test/support/Ranks.h"

#include <cfenv>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

namespace mc2::test {
namespace {

using namespace runtime;

/// Ranks and servers.
class Plain : public testing::TestWithParam<std::pair<int, int>> {
protected:
  static void onRanks(const RankBody &body) {
    onServers(GetParam().first, GetParam().second, testSettings(), body);
  }
};
INSTANTIATE_TEST_SUITE_P(Layouts, Plain,
                         testing::Values(std::pair{1, 1}, std::pair{2, 1},
                                         std::pair{3, 1}, std::pair{5, 1},
                                         std::pair{4, 2}, std::pair{3, 3}),
                         [](const auto &info) {
                           return fmt::format("{}RanksOn{}", info.param.first,
                                              info.param.second);
                         });

TEST_P(Plain, CollectivesEqualTheReference) {
  onRanks([](Communicator &comm) {
    uint64_t seed = 0;
    // The last goes round in several pieces.
    for (int64_t count : {0, 1, 37, 5000, 100'003})
      for (int op = 0; op < plainOpCount; ++op)
        for (bool isInPlace : {false, true})
          ASSERT_TRUE(runPlain(
              comm, {static_cast<PlainOp>(op), count, ++seed, isInPlace}));
  });
}

TEST_P(Plain, SumsIgnoreTheCallersRoundingMode) {
  onRanks([](Communicator &comm) {
    std::vector<float> values(5000, comm.rank() == 0 ? 1 : 0x1p-30F);
    std::fesetround(FE_UPWARD);
    allReduce(comm, values.data(), values.data(), std::ssize(values), MC2_F32,
              MC2_SUM);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetround(FE_TONEAREST);
    EXPECT_THAT(values, testing::Each(1));
  });
}

TEST_P(Plain, NobodyLeavesABarrierBeforeAllHaveCome) {
  std::atomic<int> arrivals = 0;
  onRanks([&](Communicator &comm) {
    for (int late = 0; late < comm.size(); ++late) {
      if (comm.rank() == late)
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      ++arrivals;
      barrier(comm);
      EXPECT_GE(arrivals, (late + 1) * comm.size());
    }
  });
}

std::vector<int> messageOf(int from, int to, int number) {
  constexpr std::array lengths{200'001, 0, 5};
  std::vector<int> values(lengths[number]);
  std::iota(values.begin(), values.end(), 1000 * from + 10 * to + number);
  return values;
}

mc2_message describe(std::vector<int> &values, int peer) {
  return {values.data(), std::ssize(values), MC2_I32, peer};
}

TEST_P(Plain, ABatchPairsMessagesInOrder) {
  onRanks([](Communicator &comm) {
    std::deque<std::vector<int>> outgoing, incoming;
    std::vector<mc2_message> sends, receives;
    for (int number = 0; number < 3; ++number)
      for (int peer = 0; peer < comm.size(); ++peer) {
        sends.push_back(describe(
            outgoing.emplace_back(messageOf(comm.rank(), peer, number)), peer));
        receives.push_back(
            describe(incoming.emplace_back(outgoing.back().size()), peer));
      }
    sendAndReceive(comm, sends, receives);
    for (int index = 0; index < std::ssize(incoming); ++index)
      EXPECT_TRUE(incoming[index] == messageOf(index % comm.size(), comm.rank(),
                                               index / comm.size()));
    barrier(comm);
  });
}

class Pairs : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Servers, Pairs, testing::Values(1, 3),
                         testing::PrintToStringParamName());

TEST_P(Pairs, ABatchMeetsSingleCallsAndOthersNeedNotStay) {
  onServers(3, GetParam(), testSettings(), [](Communicator &comm) {
    if (comm.rank() == 2)
      return;
    int peer = 1 - comm.rank();
    std::vector<int> own = messageOf(comm.rank(), peer, 0), theirs(own.size());
    std::array sends{describe(own, peer)}, receives{describe(theirs, peer)};
    if (comm.rank() == 0) {
      sendAndReceive(comm, sends, receives);
    } else {
      sendAndReceive(comm, sends, {});
      sendAndReceive(comm, {}, receives);
    }
    EXPECT_TRUE(theirs == messageOf(peer, comm.rank(), 0));
  });
}

TEST_P(Pairs, ThatCannotMatchFailAtOnce) {
  using Act = std::function<void(Communicator &, mc2_message)>;
  Act send = [](Communicator &comm, mc2_message message) {
    sendAndReceive(comm, {&message, 1}, {});
  };
  Act receive = [](Communicator &comm, mc2_message message) {
    sendAndReceive(comm, {}, {&message, 1});
  };
  Act receiveLess = [&](Communicator &comm, mc2_message message) {
    --message.count;
    receive(comm, message);
  };
  Act collective = [](Communicator &comm, mc2_message) { barrier(comm); };
  for (const auto &[first, second, message] :
       std::vector<std::tuple<Act, Act, const char *>>{
           {send, send, "both send"},
           {receive, receive, "both receive"},
           {send, receiveLess, "sends 5 i32, but rank 1 receives 4 i32"},
           {send, collective,
            "rank 0 runs send with rank 1, but rank 1 .* runs barrier"}})
    onServers(2, std::min(GetParam(), 2), testSettings(),
              [&](Communicator &comm) {
                std::vector<int> values(5);
                Error error = errorOf([&] {
                  (comm.rank() == 0 ? first : second)(
                      comm, describe(values, 1 - comm.rank()));
                });
                EXPECT_THAT(error.what(), testing::ContainsRegex(message));
              });
}

TEST(PlainArguments, OneRanksMistakeFailsAll) {
  std::array<int64_t, 3> ones{1, 1, 1}, steps{0, 1, 2}, twoForLast{1, 1, 2};
  using Call = std::function<void(Communicator &, float *, float *, bool)>;
  for (const auto &[call, message] : std::vector<std::pair<Call, const char *>>{
           {[](auto &comm, float *in, float *out, bool odd) {
              allReduce(comm, odd ? nullptr : in, out, 4, MC2_F32, MC2_SUM);
            },
            "the input is null, but must have 4 elements"},
           {[](auto &comm, float *in, float *out, bool odd) {
              allReduce(comm, in, odd ? in + 1 : out, 4, MC2_F32, MC2_SUM);
            },
            "the output overlaps the input"},
           {[](auto &comm, float *in, float *out, bool odd) {
              allReduce(comm, in, out, odd ? -1 : 4, MC2_F32, MC2_SUM);
            },
            "impossible count -1"},
           {[](auto &comm, float *in, float *out, bool odd) {
              allReduce(comm, in, out, odd ? 0 : 4, MC2_F32, MC2_SUM);
            },
            R"(all_reduce \(0 f32, sum)"},
           {[](auto &comm, float *in, float *out, bool odd) {
              allReduce(comm, in, out, 4, MC2_F32, odd ? MC2_MAX : MC2_SUM);
            },
            R"(all_reduce \(4 f32, max)"},
           {[](auto &comm, float *in, float *, bool odd) {
              broadcast(comm, in, 4, MC2_F32, odd ? 3 : 0);
            },
            "the root is 3, but there are 3 ranks"},
           {[](auto &comm, float *in, float *, bool odd) {
              broadcast(comm, in, 4, MC2_F32, odd ? 1 : 0);
            },
            R"(broadcast \(4 f32, root 1)"},
           {[](auto &comm, float *in, float *out, bool odd) {
              allToAll(comm, in, odd ? in : out, 1, MC2_F32);
            },
            "the output overlaps the input"},
           {[&](auto &comm, float *in, float *out, bool odd) {
              allGatherV(comm, in, out, (odd ? twoForLast : ones).data(),
                         steps.data(), MC2_F32);
            },
            "rank 2 has a count of 1 for itself, but rank 1 has 2 for it"},
           {[&](auto &comm, float *in, float *out, bool odd) {
              allGatherV(comm, in, out, ones.data(),
                         (odd ? ones : steps).data(), MC2_F32);
            },
            "blocks for ranks 0 and 1 overlap"},
           {[&](auto &comm, float *in, float *out, bool odd) {
              allToAllV(comm, in, (odd ? twoForLast : ones).data(),
                        steps.data(), out, ones.data(), steps.data(), MC2_F32);
            },
            "rank 1 sends 2 elements to rank 2, which expects 1"}})
    onRanks(3, testSettings(), [&](Communicator &comm) {
      std::array<float, 8> input{}, output{};
      EXPECT_THAT(errorOf([&] {
                    call(comm, input.data(), output.data(), comm.rank() == 1);
                  }).what(),
                  testing::ContainsRegex(message));
    });
}

int64_t residentBytes() {
  int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * 4096;
}

TEST(Soak, AMillionSmallCallsWithRandomDelays) {
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  constexpr int64_t calls = 30'000;
  constexpr bool measuresMemory = false;
#else
  constexpr int64_t calls = 1'000'000;
  constexpr bool measuresMemory = true;
#endif
  onRanks(4, testSettings(200), [](Communicator &comm) {
    std::mt19937 delays(comm.rank()), common(9);
    int64_t warm = 0;
    for (int64_t turn = 0; turn < calls; ++turn) {
      if (delays() % 2000 == 0)
        std::this_thread::sleep_for(std::chrono::microseconds(delays() % 600));
      auto term = [&](int rank, int64_t index) {
        return static_cast<float>((turn * 7 + index) % 1013) /
               static_cast<float>(3 + 40 * rank * rank);
      };
      std::array<float, 32> values;
      int64_t count = 1 + common() % values.size();
      for (int64_t index = 0; index < count; ++index)
        values[index] = term(comm.rank(), index);
      int root = static_cast<int>(common() % 8);
      root < 4 ? broadcast(comm, values.data(), count, MC2_F32, root)
               : allReduce(comm, values.data(), values.data(), count, MC2_F32,
                           MC2_SUM);
      for (int64_t index = 0; index < count; ++index)
        ASSERT_EQ(values[index], root < 4
                                     ? term(root, index)
                                     : (term(0, index) + term(1, index)) +
                                           (term(2, index) + term(3, index)))
            << "call " << turn;
      if (turn == calls / 10)
        warm = residentBytes();
    }
    EXPECT_TRUE(!measuresMemory || residentBytes() - warm < 512 << 10)
        << residentBytes() - warm;
  });
}

} // namespace
} // namespace mc2::test
