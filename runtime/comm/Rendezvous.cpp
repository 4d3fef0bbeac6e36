#include "runtime/comm/Rendezvous.h"

#include "runtime/comm/LocalSocket.h"
#include "runtime/support/Error.h"

#include <cstring>
#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mc2::runtime {

namespace {

/// A rank's first message; its pidfd comes along. Rank 0 answers with a status
/// byte, followed by a message or accompanied by the descriptors.
struct Hello {
  /// Changes with this protocol and with the layout of the shared memory.
  static constexpr int64_t currentVersion = 1;
  int64_t version, rank, size, bufferMegabytes;
};

/// Rank 0's side of the meeting.
class Host {
public:
  Host(const Job &job, const CommSettings &settings)
      : job(job), settings(settings) {}
  Meeting run(int64_t memoryBytes);

private:
  void admitAll(const FileDescriptor &listener);
  void admit(Message message);
  void reject(const std::string &reason);
  std::vector<int> missingRanks() const;

  const Job &job;
  const CommSettings &settings;
  std::vector<FileDescriptor> greeted, silent;
  /// Kept until all have come, so that each of them learns the cause.
  std::optional<Error> rejection;
  Meeting meeting;
};

} // namespace

static FileDescriptor openOwnProcess() {
  FileDescriptor process(
      static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  if (!process)
    failWithErrno("open a pidfd, which needs Linux 5.3");
  return process;
}

static double seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

std::vector<int> Host::missingRanks() const {
  std::vector<int> missing;
  for (int rank = 0; rank < job.size; ++rank)
    if (!meeting.processes[rank])
      missing.push_back(rank);
  return missing;
}

void Host::reject(const std::string &reason) {
  if (!rejection)
    rejection.emplace(MC2_INVALID_ARGUMENT, reason);
}

void Host::admit(Message message) {
  Hello hello{};
  if (message.text.size() == sizeof hello)
    std::memcpy(&hello, message.text.data(), sizeof hello);
  if (hello.version != Hello::currentVersion || message.descriptors.size() != 1)
    reject("the ranks run different versions of mc2");
  else if (hello.size != job.size || hello.rank < 0 || hello.rank >= job.size)
    reject(fmt::format("rank {} expects {} ranks, but rank 0 expects {}",
                       hello.rank, hello.size, job.size));
  else if (hello.bufferMegabytes != settings.bufferMegabytes)
    reject(fmt::format("HCCL_BUFFSIZE is {} on rank {}, but {} on rank 0",
                       hello.bufferMegabytes, hello.rank,
                       settings.bufferMegabytes));
  else if (meeting.processes[hello.rank])
    reject(fmt::format("job '{}' has rank {} twice", job.name, hello.rank));
  else
    meeting.processes[hello.rank] = std::move(message.descriptors.front());
}

void Host::admitAll(const FileDescriptor &listener) {
  Clock::time_point deadline = Clock::now() + settings.connectTimeout;
  while (std::ssize(greeted) < job.size - 1) {
    std::vector<int> watched;
    for (const auto *group : {&silent, &meeting.processes})
      for (const FileDescriptor &descriptor : *group)
        watched.push_back(descriptor.get());
    watched.push_back(listener.get());

    std::optional<size_t> ready = awaitReadable(watched, deadline);
    if (!ready && rejection)
      break;
    if (!ready)
      fail(MC2_TIMEOUT,
           "rank {} did not join job '{}' within {} s (HCCL_CONNECT_TIMEOUT)",
           fmt::join(missingRanks(), ", "), job.name,
           seconds(settings.connectTimeout));
    if (*ready < silent.size()) {
      FileDescriptor socket = std::move(silent[*ready]);
      silent.erase(silent.begin() + static_cast<ptrdiff_t>(*ready));
      if (std::optional<Message> message = receiveMessage(socket)) {
        greeted.push_back(std::move(socket));
        admit(std::move(*message));
      }
    } else if (*ready + 1 < watched.size()) {
      fail(MC2_PEER_FAILED, "rank {} died during start-up",
           *ready - silent.size());
    } else if (FileDescriptor socket = acceptLocal(listener)) {
      silent.push_back(std::move(socket));
    }
  }
  if (rejection)
    throw Error(*rejection);
}

Meeting Host::run(int64_t memoryBytes) {
  meeting.processes.resize(job.size);
  try {
    meeting.processes[0] = openOwnProcess();
    // The listener closes before anyone is answered, so that the name is free
    // for the job's next communicator.
    if (job.size > 1)
      admitAll(listenLocal(job.name));
    meeting.memory = FileDescriptor(memfd_create("mc2", MFD_CLOEXEC));
    if (!meeting.memory || ftruncate(meeting.memory.get(), memoryBytes) != 0)
      failWithErrno(
          fmt::format("create {} bytes of shared memory", memoryBytes));
  } catch (const Error &error) {
    for (const FileDescriptor &socket : greeted)
      sendMessage(socket, static_cast<char>(error.status()) +
                              std::string(error.what()));
    throw;
  }

  std::vector<int> descriptors;
  descriptors.reserve(job.size + 1);
  for (const FileDescriptor &process : meeting.processes)
    descriptors.push_back(process.get());
  descriptors.push_back(meeting.memory.get());
  // A rank that has died by now is found by the first wait for it.
  for (const FileDescriptor &socket : greeted)
    sendMessage(socket, std::string(1, MC2_OK), descriptors);
  return std::move(meeting);
}

static Meeting visitHost(const Job &job, const CommSettings &settings) {
  FileDescriptor socket =
      connectLocal(job.name, Clock::now() + settings.connectTimeout);
  if (!socket)
    fail(MC2_TIMEOUT,
         "rank 0 did not open job '{}' within {} s (HCCL_CONNECT_TIMEOUT)",
         job.name, seconds(settings.connectTimeout));

  Hello hello{Hello::currentVersion, job.rank, job.size,
              settings.bufferMegabytes};
  FileDescriptor process = openOwnProcess();
  sendMessage(socket, {reinterpret_cast<const char *>(&hello), sizeof hello},
              std::array{process.get()});

  // Outwait rank 0, which knows who is missing.
  auto patience = settings.connectTimeout + std::chrono::seconds(1);
  if (!awaitReadable(std::array{socket.get()}, Clock::now() + patience))
    fail(MC2_TIMEOUT,
         "rank 0 of job '{}' did not answer within {} s (HCCL_CONNECT_TIMEOUT)",
         job.name, seconds(patience));
  std::optional<Message> answer = receiveMessage(socket);
  if (answer && answer->text.front() != MC2_OK)
    throw Error(static_cast<mc2_status>(answer->text.front()),
                answer->text.substr(1));
  if (!answer || std::ssize(answer->descriptors) != job.size + 1)
    fail(MC2_PEER_FAILED, "rank 0 of job '{}' left during start-up", job.name);

  Meeting meeting{std::move(answer->descriptors.back()),
                  std::move(answer->descriptors)};
  meeting.processes.pop_back();
  return meeting;
}

Meeting meetRanks(const Job &job, const CommSettings &settings,
                  int64_t memoryBytes) {
  if (job.rank == 0)
    return Host(job, settings).run(memoryBytes);
  return visitHost(job, settings);
}

} // namespace mc2::runtime
