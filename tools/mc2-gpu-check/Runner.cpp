// Starting CUDA takes a second, so a batch of checks shares its ranks:
//
//   this process -> a supervisor for each batch -> the batch's ranks
//
// When a rank fails, the supervisor starts new ranks for the rest of its batch.
#include "tools/mc2-gpu-check/Runner.h"

#include "runtime/comm/collectives/Collectives.h"
#include "tools/common/RankProcesses.h"

#include <atomic>
#include <csignal>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mc2::checks {

using namespace runtime;

namespace {

/// What the processes of a check share.
struct Record {
  /// Only the first failure is kept.
  void fail(std::string_view text) {
    if (!hasFailed.exchange(true))
      message = text;
  }

  void skip(std::string_view text) {
    if (!isSkipped.exchange(true))
      message = text;
  }
  Outcome::State getState() const {
    if (hasFailed)
      return Outcome::Failed;
    if (isSkipped)
      return Outcome::Skipped;
    return hasEnded ? Outcome::Passed : Outcome::NotRun;
  }

  std::atomic<bool> hasFailed, hasEnded, isSkipped;
  double seconds;
  decltype(Outcome::message) message;
};

struct Trial {
  const Check *check;
  Record *record;
};

using Batch = std::vector<Trial>;

struct Conditions {
  int secondsForEach;
  Clock::time_point deadline;
  std::string_view cpuTarget;
};

} // namespace

static void runOnRank(std::span<const Trial> trials,
                      const Conditions &conditions, Communicator &comm) {
  for (auto [check, record] : trials) {
    Clock::time_point start = Clock::now();
    // The signal ends a rank even while it waits inside the driver.
    alarm(conditions.secondsForEach);
    try {
      check->run(
          {comm,
           check->team[comm.rank()] == 'G' ? "cuda" : conditions.cpuTarget,
           conditions.cpuTarget});
    } catch (const WrongBits &error) {
      record->fail(error.what());
    } catch (const Skipped &reason) {
      record->skip(reason.what());
    }
    // A check ends only when all ranks have passed this sum, which also lets
    // them stop together.
    int32_t isLate = Clock::now() > conditions.deadline, lateRanks = 0;
    allReduce(comm, &isLate, &lateRanks, 1, MC2_I32, MC2_SUM);
    if (comm.rank() == 0)
      record->seconds = inSeconds(Clock::now() - start);
    record->hasEnded = true;
    if (lateRanks != 0)
      return;
  }
}

static void supervise(std::span<const Trial> rest,
                      const Conditions &conditions) {
  while (!rest.empty() && Clock::now() < conditions.deadline) {
    std::string failure;
    try {
      harness::runInProcesses(
          static_cast<int>(rest.front().check->team.size()),
          [&](Communicator &comm) { runOnRank(rest, conditions, comm); });
      return;
    } catch (...) {
      failure = currentError().what();
    }
    if (failure.find(fmt::format("signal {} ", SIGALRM)) != std::string::npos)
      failure =
          fmt::format("it took more than {} s", conditions.secondsForEach);
    while (rest.size() > 1 && rest.front().record->hasEnded)
      rest = rest.subspan(1);
    rest.front().record->fail(failure);
    rest = rest.subspan(1);
  }
}

static pid_t startSupervisor(const Batch &batch, const Conditions &conditions) {
  pid_t pid = fork();
  if (pid < 0)
    failWithErrno("start a process");
  if (pid != 0)
    return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  supervise(batch, conditions);
  _exit(0);
}

/// The batches are in the order of their first checks.
static std::vector<Batch> formBatches(std::span<const Check> checks,
                                      Record *records) {
  std::vector<Batch> batches;
  std::map<std::tuple<std::string, std::string, mc2_dtype>, size_t> places;
  for (const Check &check : checks) {
    auto [place, isNew] = places.try_emplace(
        {check.section, check.team, check.type}, batches.size());
    if (isNew)
      batches.emplace_back();
    batches[place->second].push_back({&check, records++});
  }
  return batches;
}

std::vector<Outcome> runChecks(std::span<const Check> checks,
                               const Limits &limits,
                               std::string_view cpuTarget) {
  Mapping memory = Mapping::inherited(checks.size() * sizeof(Record));
  std::span records(reinterpret_cast<Record *>(memory.data()), checks.size());
  Conditions conditions{
      limits.each, Clock::now() + std::chrono::seconds(limits.all), cpuTarget};

  std::map<pid_t, int64_t> ranksOf;
  int64_t running = 0;
  auto awaitOne = [&] {
    pid_t pid = wait(nullptr);
    if (pid < 0 && errno != EINTR)
      failWithErrno("wait for a process");
    running -= ranksOf[pid];
    ranksOf.erase(pid);
  };
  for (const Batch &batch : formBatches(checks, records.data())) {
    int64_t ranks = std::ssize(batch.front().check->team);
    while (running != 0 && running + ranks > limits.processes)
      awaitOne();
    ranksOf[startSupervisor(batch, conditions)] = ranks;
    running += ranks;
  }
  while (running != 0)
    awaitOne();

  std::vector<Outcome> outcomes;
  for (const Record &record : records)
    outcomes.push_back({record.getState(), record.seconds, record.message});
  return outcomes;
}

} // namespace mc2::checks
