// That each of HCCL's functions reaches ours with its arguments in place.
#include "hccl/hccl.h"
#include "test/support/Ranks.h"

#include <barrier>
#include <filesystem>
#include <fstream>

namespace mc2::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Ints = std::vector<int32_t>;
using Sizes = std::vector<uint64_t>;

constexpr HcclDataType int32 = HCCL_DATA_TYPE_INT32;
constexpr int size = 3;

#define EXPECT_OK(call)                                                        \
  EXPECT_EQ(static_cast<int>(call), 0) << aclGetRecentErrMsg()

HcclCommConfig defaultConfig() {
  HcclCommConfig config;
  HcclCommConfigInit(&config);
  return config;
}

/// Each rank has its device's default stream.
void onHcclRanks(const std::function<void(HcclComm, int)> &body,
                 HcclCommConfig config = defaultConfig()) {
  HcclRootInfo root;
  EXPECT_OK(HcclGetRootInfo(&root));
  onThreads(size, [&](int rank) {
    HcclComm comm = nullptr;
    EXPECT_OK(aclrtSetDevice(rank));
    EXPECT_OK(HcclCommInitRootInfoConfig(size, &root, rank, &config, &comm));
    body(comm, rank);
    EXPECT_OK(HcclCommDestroy(comm));
    EXPECT_EQ(HcclCommDestroy(comm), HCCL_E_PARA);
  });
}

TEST(Hccl, AGroupLetsOneThreadStartAllRanksAndReceiveBeforeItSends) {
  HcclRootInfo root;
  std::array<HcclComm, size> comms{};
  EXPECT_OK(HcclGetRootInfo(&root));
  EXPECT_OK(HcclGroupStart());
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_OK(aclrtSetDevice(rank));
    EXPECT_OK(HcclCommInitRootInfo(size, &root, rank, &comms[rank]));
  }
  EXPECT_OK(HcclGroupEnd());

  // No buffer holds these, so each send waits for its receive.
  constexpr uint64_t count = 1 << 20;
  std::vector<Ints> sent, received(size, Ints(count));
  for (int rank = 0; rank < size; ++rank)
    sent.emplace_back(count, 10 + rank);
  EXPECT_OK(HcclGroupStart());
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_OK(aclrtSetDevice(rank));
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclRecv(received[rank].data(), count, int32, (rank + 1) % size,
                       comms[rank], nullptr));
    EXPECT_OK(HcclGroupEnd());
    EXPECT_OK(HcclSend(sent[rank].data(), count, int32,
                       (rank + size - 1) % size, comms[rank], nullptr));
  }
  EXPECT_OK(HcclGroupEnd());
  EXPECT_EQ(HcclGroupEnd(), HCCL_E_NOT_SUPPORT);
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_OK(aclrtSetDevice(rank));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_TRUE(received[rank] == sent[(rank + 1) % size]);
  }
  for (HcclComm comm : comms)
    EXPECT_OK(HcclCommDestroy(comm));
}

TEST(Hccl, ANameFindsTheRankOfTheThreadsDevice) {
  onHcclRanks([](HcclComm comm, int) {
    std::array<char, COMM_NAME_MAX_LENGTH> name{};
    HcclComm found = nullptr;
    EXPECT_OK(HcclGetCommName(comm, name.data()));
    EXPECT_OK(HcclCommGetHandleWithName(name.data(), &found));
    EXPECT_EQ(found, comm);
    EXPECT_NE(HcclCommGetHandleWithName("nowhere", &found), HCCL_SUCCESS);
  });
}

TEST(Hccl, WhatNeedsADeviceDoesNotPretend) {
  onHcclRanks([](HcclComm comm, int) {
    int64_t memory = 0;
    HcclCommSymWindow window = nullptr;
    EXPECT_EQ(HcclCommSuspend(comm), HCCL_E_NOT_SUPPORT);
    EXPECT_EQ(HcclCommSymWinRegister(comm, &memory, 8, &window, 0),
              HCCL_E_NOT_SUPPORT);
    EXPECT_THAT(aclGetRecentErrMsg(), HasSubstr("needs an Ascend device"));
    EXPECT_EQ(aclrtUnmapMem(&memory), ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    EXPECT_OK(HcclBarrier(comm, nullptr));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
  });
}

TEST(Hccl, EvenCollectives) {
  onHcclRanks([](HcclComm comm, int rank) {
    Ints own{10 * rank, 10 * rank + 1, 10 * rank + 2}, shared = own;
    Ints sum(3), most(3), part(1), all(3), piece(1), column(3);
    EXPECT_OK(HcclAllReduce(own.data(), sum.data(), 3, int32, HCCL_REDUCE_SUM,
                            comm, nullptr));
    EXPECT_OK(HcclReduce(own.data(), most.data(), 3, int32, HCCL_REDUCE_MAX, 1,
                         comm, nullptr));
    EXPECT_OK(HcclReduceScatter(own.data(), part.data(), 1, int32,
                                HCCL_REDUCE_MIN, comm, nullptr));
    EXPECT_OK(HcclAllGather(own.data(), all.data(), 1, int32, comm, nullptr));
    EXPECT_OK(
        HcclScatter(own.data(), piece.data(), 1, int32, 2, comm, nullptr));
    EXPECT_OK(HcclAlltoAll(own.data(), 1, int32, column.data(), 1, int32, comm,
                           nullptr));
    EXPECT_OK(HcclBroadcast(shared.data(), 8, HCCL_DATA_TYPE_FP8E4M3, 1, comm,
                            nullptr));
    EXPECT_OK(HcclBarrier(comm, nullptr));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_THAT(sum, ElementsAre(30, 33, 36));
    EXPECT_EQ(most, rank == 1 ? Ints({20, 21, 22}) : Ints(3));
    EXPECT_THAT(part, ElementsAre(rank));
    EXPECT_THAT(all, ElementsAre(0, 10, 20));
    EXPECT_THAT(piece, ElementsAre(20 + rank));
    EXPECT_THAT(column, ElementsAre(rank, 10 + rank, 20 + rank));
    EXPECT_THAT(shared, ElementsAre(10, 11, own[2]));
  });
}

TEST(Hccl, UnevenCollectivesCopyTheirCounts) {
  onHcclRanks([](HcclComm comm, int rank) {
    Ints own{10 * rank, 10 * rank + 1, 10 * rank + 2}, all(4, -1), part(2, -1),
        byLists(6, -1), byMatrix(6, -1);
    {
      // Rank r has r elements.
      Sizes counts{0, 1, 2}, places{0, 3, 0}, starts{0, 0, 1}, mine(3, rank),
          spaced{4, 2, 0};
      Sizes matrix{0, 1, 2, 0, 1, 2, 0, 1, 2};
      EXPECT_OK(HcclAllGatherV(own.data(), rank, all.data(), counts.data(),
                               places.data(), int32, comm, nullptr));
      EXPECT_OK(HcclReduceScatterV(own.data(), counts.data(), starts.data(),
                                   part.data(), rank, int32, HCCL_REDUCE_SUM,
                                   comm, nullptr));
      EXPECT_OK(HcclAlltoAllV(own.data(), counts.data(), starts.data(), int32,
                              byLists.data(), mine.data(), spaced.data(), int32,
                              comm, nullptr));
      EXPECT_OK(HcclAlltoAllVC(own.data(), matrix.data(), int32,
                               byMatrix.data(), int32, comm, nullptr));
    }
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_THAT(all, ElementsAre(20, 21, -1, 10));
    EXPECT_EQ(part, (std::vector<Ints>{{-1, -1}, {30, -1}, {33, 36}}[rank]));
    EXPECT_EQ(byLists, (std::vector<Ints>{Ints(6, -1),
                                          {20, -1, 10, -1, 0, -1},
                                          {21, 22, 11, 12, 1, 2}}[rank]));
    EXPECT_EQ(byMatrix, (std::vector<Ints>{Ints(6, -1),
                                           {0, 10, 20, -1, -1, -1},
                                           {1, 2, 11, 12, 21, 22}}[rank]));
  });
}

TEST(Hccl, SendsAndSubCommunicators) {
  onHcclRanks([](HcclComm comm, int rank) {
    Ints wide(4, rank);
    if (rank == 0)
      EXPECT_OK(
          HcclRecv(wide.data(), 1, HCCL_DATA_TYPE_INT128, 2, comm, nullptr));
    if (rank == 2)
      EXPECT_OK(
          HcclSend(wide.data(), 1, HCCL_DATA_TYPE_INT128, 0, comm, nullptr));

    std::array<uint32_t, 2> members{1, 0};
    HcclCommConfig config = defaultConfig();
    HcclComm pair = comm;
    if (rank == 2) {
      EXPECT_OK(HcclCreateSubCommConfig(&comm, 0, nullptr, UINT32_MAX, 0,
                                        &config, &pair));
      EXPECT_EQ(std::exchange(pair, comm), nullptr);
    }
    EXPECT_OK(HcclCreateSubCommConfig(
        &comm, 2, rank == 2 ? nullptr : members.data(), 7,
        rank == 2 ? UINT32_MAX : 1 - rank, &config, &pair));
    if (rank == 2) {
      EXPECT_EQ(pair, nullptr);
      EXPECT_OK(aclrtSynchronizeStream(nullptr));
      return;
    }
    std::array<char, COMM_NAME_MAX_LENGTH> name{};
    uint32_t newRank = 9, newSize = 9;
    EXPECT_OK(HcclGetCommName(pair, name.data()));
    EXPECT_OK(HcclGetRankId(pair, &newRank));
    EXPECT_OK(HcclGetRankSize(pair, &newSize));
    EXPECT_THAT(name.data(), testing::MatchesRegex("comm_[0-9a-f]+_sub_7"));
    EXPECT_EQ(std::pair(newRank, newSize), std::pair(1U - rank, 2U));
    EXPECT_OK(HcclAllReduce(wide.data(), wide.data(), 4, int32, HCCL_REDUCE_SUM,
                            pair, nullptr));
    EXPECT_OK(HcclCommDestroy(pair));
    EXPECT_EQ(wide, Ints(4, 3));
  });
}

TEST(Hccl, OneThreadCanDriveAllRanksOnSeveralStreams) {
  std::array<int32_t, size> devices{2, 0, 1}, values{1, 2, 3};
  std::array<HcclComm, size> comms{};
  std::array<aclrtStream, 2 * size> streams{};
  EXPECT_OK(HcclCommInitAll(size, devices.data(), comms.data()));
  for (aclrtStream &stream : streams)
    EXPECT_OK(aclrtCreateStream(&stream));
  for (int rank = 0; rank < size; ++rank)
    for (int call = 0; call < 6; ++call)
      EXPECT_OK(HcclAllReduce(&values[rank], &values[rank], 1, int32,
                              call ? HCCL_REDUCE_SUM : HCCL_REDUCE_MAX,
                              comms[rank], streams[2 * rank + call % 2]));
  for (aclrtStream stream : streams)
    EXPECT_OK(aclrtDestroyStream(stream));
  EXPECT_THAT(values, testing::Each(729));
  for (HcclComm comm : comms)
    EXPECT_OK(HcclCommDestroy(comm));
}

TEST(Hccl, ARankTableWithTwoServers) {
  std::string path = testing::TempDir() + runtime::uniqueJobName();
  std::ofstream(path)
      << R"({"status": "completed", "version": "1.0", "server_count": "2", "server_list": [
    {"server_id": "a", "host_ip": "127.0.0.1", "device": [{"rank_id": "0"}, {"rank_id": "1"}]},
    {"server_id": "b", "host_ip": "127.0.0.2", "device": [{"rank_id": "2"}]}]})";
  HcclCommConfig config = defaultConfig();
  runtime::uniqueJobName().copy(config.hcclCommName, 32);
  onThreads(size, [&](int rank) {
    HcclComm comm = nullptr;
    EXPECT_OK(
        HcclCommInitClusterInfoConfig(path.c_str(), rank, &config, &comm));
    int32_t value = rank + 2;
    EXPECT_OK(HcclAllReduce(&value, &value, 1, int32, HCCL_REDUCE_PROD, comm,
                            nullptr));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_EQ(value, 24);
    EXPECT_EQ(mc2_comm_rank(static_cast<mc2_comm *>(comm)), rank);
    EXPECT_OK(HcclCommDestroy(comm));
  });
  std::filesystem::remove(path);
  HcclComm comm = nullptr;
  EXPECT_EQ(HcclCommInitClusterInfo(path.c_str(), 0, &comm), HCCL_E_PARA);
  EXPECT_THAT(aclGetRecentErrMsg(), HasSubstr("No such file"));
}

TEST(Hccl, ANullPointerFailsAllRanksButNoEarlierCall) {
  std::barrier together(size);
  onHcclRanks([&](HcclComm comm, int rank) {
    int32_t value = 1, unused = 0;
    auto sum = [&](int32_t *data) {
      return HcclAllReduce(data, data, 1, int32, HCCL_REDUCE_SUM, comm,
                           nullptr);
    };
    if (rank == 1) {
      EXPECT_OK(sum(&value));
      EXPECT_EQ(sum(nullptr), HCCL_E_PTR);
    }
    together.arrive_and_wait();
    if (rank != 1) {
      EXPECT_OK(sum(&value));
      EXPECT_OK(aclrtSynchronizeStream(nullptr));
      EXPECT_OK(sum(&unused));
      EXPECT_NE(aclrtSynchronizeStream(nullptr), ACL_SUCCESS);
      EXPECT_THAT(
          aclGetRecentErrMsg(),
          HasSubstr("HcclAllReduce: sendBuf is null; reported by rank 1"));
      EXPECT_EQ(sum(&unused), HCCL_E_REMOTE);
    }
    together.arrive_and_wait();
    HcclResult error = HCCL_SUCCESS;
    EXPECT_OK(HcclGetCommAsyncError(comm, &error));
    EXPECT_EQ(error, HCCL_E_REMOTE);
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_EQ(value, size);
  });
}

TEST(Hccl, TheConfigBeatsTheEnvironment) {
  Environment environment;
  environment.set("HCCL_EXEC_TIMEOUT", "600");
  HcclCommConfig config = defaultConfig();
  config.hcclExecTimeOut = 1;
  std::barrier together(size);
  onHcclRanks(
      [&](HcclComm comm, int rank) {
        if (rank != 2) {
          EXPECT_OK(HcclBarrier(comm, nullptr));
          EXPECT_EQ(aclrtSynchronizeStream(nullptr), ACL_ERROR_RT_TASK_TIMEOUT);
          EXPECT_THAT(aclGetRecentErrMsg(),
                      HasSubstr("timed out waiting for rank 2"));
        }
        together.arrive_and_wait();
      },
      config);
}

TEST(Hccl, BadSettingsFailInitialisation) {
  HcclRootInfo root;
  EXPECT_OK(HcclGetRootInfo(&root));
  using Edit = void (*)(HcclCommConfig &);
  for (auto [edit, message] : std::vector<std::pair<Edit, const char *>>{
           {[](HcclCommConfig &config) { config.hcclBufferSize = 0; },
            "HCCL_BUFFSIZE in the communicator's configuration is '0'"},
           {[](HcclCommConfig &config) { config.hcclDeterministic = 3; },
            "is '3', but must be one of false"},
           {[](HcclCommConfig &config) { config.hcclExecTimeOut = -2; },
            "is '-2'"},
           {[](HcclCommConfig &config) { config.hcclRetryParams[0] = 'x'; },
            "is 'x'"},
           {[](HcclCommConfig &config) { config = {}; },
            "HcclCommConfigInit"}}) {
    HcclCommConfig config = defaultConfig();
    edit(config);
    HcclComm comm = &root;
    EXPECT_EQ(HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm),
              HCCL_E_PARA);
    EXPECT_THAT(aclGetRecentErrMsg(), HasSubstr(message));
    EXPECT_EQ(comm, nullptr);
  }
  Environment environment;
  environment.set("MC2_SOC", "ascend310p");
  environment.set("HCCL_DETERMINISTIC", "strict");
  EXPECT_EQ(HcclGetRootInfo(&root), HCCL_E_NOT_SUPPORT);
  EXPECT_STREQ(HcclGetErrorString(HCCL_E_TIMEOUT), "timeout");
}

} // namespace
} // namespace mc2::test
