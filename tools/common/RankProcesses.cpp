#include "tools/common/RankProcesses.h"

#include "runtime/comm/sockets/Socket.h"

#include <csignal>
#include <cstring>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mc2::harness {

using namespace runtime;

namespace {

/// How a rank ended, in memory that it shares with the parent.
struct Report {
  bool written;
  mc2_status status;
  std::array<char, 2048> message;
};

/// A child process, which is killed if it is still running at the end.
class Child {
public:
  explicit Child(pid_t pid) : pid(pid), handle(watchProcess(pid)) {}
  Child(Child &&other) noexcept
      : pid(std::exchange(other.pid, 0)), handle(std::move(other.handle)) {}
  ~Child() {
    if (pid != 0) {
      kill(pid, SIGKILL);
      reap();
    }
  }

  /// Readable once the child has ended; negative once it has been reaped.
  int descriptor() const { return handle.get(); }

  /// Returns a description of how it ended.
  std::string reap() {
    int status = 0;
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
    }
    handle = {};
    return fmt::format(
        "(pid {}) {}", std::exchange(pid, 0),
        WIFSIGNALED(status)
            ? fmt::format("died of signal {} ({})", WTERMSIG(status),
                          strsignal(WTERMSIG(status)))
            : fmt::format("exited with status {}", WEXITSTATUS(status)));
  }

private:
  pid_t pid;
  FileDescriptor handle;
};

} // namespace

[[noreturn]] static void
runRank(const Job &job, const Settings &settings, pid_t parent, Report &report,
        const std::function<void(Communicator &)> &body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent)
    _exit(1);
  std::optional<Communicator> comm;
  try {
    body(comm.emplace(job, settings));
  } catch (...) {
    Error error = currentError();
    report.status = error.status();
    std::string_view(error.what())
        .copy(report.message.data(), report.message.size() - 1);
  }
  report.written = true;
  _exit(0); // The parent's buffers and destructors are the parent's.
}

/// Waits for all children, or briefly for the others once one has failed.
static std::optional<Error> awaitRanks(std::span<Child> children,
                                       std::span<const Report> reports) {
  std::optional<Error> cause;
  bool isEcho = true;
  Clock::time_point deadline = Clock::time_point::max();
  for (size_t ended = 0; ended < children.size() && isEcho; ++ended) {
    std::vector<int> descriptors;
    for (const Child &child : children)
      descriptors.push_back(child.descriptor());
    std::optional<size_t> rank = awaitReadable(descriptors, deadline);
    if (!rank)
      break;
    std::string ending = children[*rank].reap();
    const Report &report = reports[*rank];
    if (report.written && report.status == MC2_OK)
      continue;
    // A rank that only passes on another's failure may well end before it.
    isEcho = report.written && report.status == MC2_PEER_FAILED;
    if (!report.written)
      cause.emplace(MC2_PEER_FAILED, fmt::format("rank {} {}", *rank, ending));
    else if (!isEcho || !cause)
      cause.emplace(report.status, report.message.data());
    deadline = std::min(deadline, Clock::now() + std::chrono::seconds(1));
  }
  return cause;
}

void runInProcesses(int ranks,
                    const std::function<void(Communicator &)> &body) {
  Settings settings = loadSettings();
  settings.root.reset(); // They are all here.
  std::string name = uniqueJobName();
  Mapping memory = Mapping::inherited(ranks * int64_t{sizeof(Report)});
  std::span reports(reinterpret_cast<Report *>(memory.data()), ranks);
  std::vector<Child> children;
  children.reserve(ranks);
  pid_t parent = getpid();
  for (int rank = 0; rank < ranks; ++rank) {
    pid_t pid = fork();
    if (pid == 0)
      runRank({name, rank, ranks}, settings, parent, reports[rank], body);
    if (pid < 0)
      failWithErrno(fmt::format("start rank {}", rank));
    children.emplace_back(pid);
  }
  if (std::optional<Error> cause = awaitRanks(children, reports))
    throw Error(*cause);
}

} // namespace mc2::harness
