#include "test/support/Ranks.h"

#include <future>

namespace mc2::test {

using namespace runtime;

CommSettings testSettings(int64_t bufferMegabytes) {
  return {bufferMegabytes, std::chrono::seconds(60), std::chrono::seconds(60)};
}

void onThreads(int ranks, const std::function<void(int)> &body) {
  std::vector<std::future<void>> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    threads.push_back(std::async(std::launch::async, body, rank));
  for (std::future<void> &thread : threads)
    thread.get();
}

void onRanks(int ranks, const CommSettings &settings,
             const std::function<void(Communicator &)> &body) {
  std::string name = uniqueJobName();
  onThreads(ranks, [&](int rank) {
    Communicator comm({name, rank, ranks}, settings);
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
