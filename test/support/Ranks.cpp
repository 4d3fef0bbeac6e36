#include "test/support/Ranks.h"

#include <future>

namespace mc2::test {

using namespace runtime;

Settings testSettings(int64_t bufferMegabytes, std::vector<std::string> more) {
  more.insert(more.begin(), {fmt::format("HCCL_BUFFSIZE={}", bufferMegabytes),
                             "HCCL_EXEC_TIMEOUT=120"});
  return loadSettings(more);
}

Settings retrySettings(std::vector<std::string> more) {
  more.insert(more.begin(), {"HCCL_OP_RETRY_ENABLE=L1:1",
                             "HCCL_OP_RETRY_PARAMS=HoldTime:0,IntervalTime:0"});
  return testSettings(1, more);
}

void Environment::set(const char *name, const std::string &value) {
  setenv(name, value.c_str(), /*overwrite=*/1);
  names.push_back(name);
}

Environment::~Environment() {
  for (const char *name : names)
    unsetenv(name);
}

void onThreads(int ranks, const std::function<void(int)> &body) {
  std::vector<std::future<void>> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    threads.push_back(std::async(std::launch::async, body, rank));
  for (std::future<void> &thread : threads)
    thread.get();
}

void onServers(int ranks, int servers, const Settings &settings,
               const RankBody &body) {
  std::string name = uniqueJobName();
  onThreads(ranks, [&](int rank) {
    Communicator comm({.name = name,
                       .rank = rank,
                       .size = ranks,
                       .server = std::to_string(rank * servers / ranks)},
                      settings);
    body(comm);
  });
}

Error errorOf(const std::function<void()> &body) {
  try {
    body();
  } catch (const Error &error) {
    return error;
  }
  return {MC2_OK, "no error"};
}

} // namespace mc2::test
