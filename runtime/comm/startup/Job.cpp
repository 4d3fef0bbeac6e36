#include "runtime/comm/startup/Job.h"

#include "runtime/comm/sockets/Address.h"
#include "runtime/comm/startup/Launcher.h"
#include "runtime/support/Text.h"

#include <fstream>
#include <sys/stat.h>
#include <unistd.h>

namespace mc2::runtime {

void requireRank(int rank, int size) {
  if (size < 1 || size > maxRanks)
    reject("a communicator has 1 to {} ranks, not {}", maxRanks, size);
  if (rank < 0 || rank >= size)
    reject("rank {} is outside [0, {})", rank, size);
}

Token thisMachine() {
  std::string boot;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot))
    boot = std::to_string(gethostid());
  // Abstract sockets belong to a network namespace.
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return Token::of(fmt::format("{}/{}", boot, network.st_ino));
}

std::string uniqueJobName() { return Token::random().hex(); }

namespace {

struct JobId {
  static constexpr std::string_view currentFormat = "mc2 job id 2";

  FixedText<16> format;
  Token secret, machine;
  FixedText<64> host;
  int32_t basePort;
  /// Whether the job is known to span hosts, to stay on one, or neither.
  enum Span : int32_t { Unknown, OneHost, SeveralHosts } span;
};
static_assert(sizeof(JobId) <= sizeof(mc2_job_id));

} // namespace

mc2_job_id createJobId(const Settings &settings) {
  std::optional<Address> chosen = configuredAddress(settings);
  std::optional<bool> spans = launcherSpansHosts();
  JobId content{JobId::currentFormat,
                Token::random(),
                thisMachine(),
                std::string_view((chosen ? *chosen : defaultAddress()).host()),
                settings.basePort.value_or(defaultBasePort),
                spans == true               ? JobId::SeveralHosts
                : spans == false && !chosen ? JobId::OneHost
                                            : JobId::Unknown};
  mc2_job_id id{};
  asBytes(content).copy(id.bytes, sizeof id.bytes);
  return id;
}

Job jobFromId(const mc2_job_id &id, int rank, int size) {
  std::string_view bytes = asBytes(id);
  std::optional<JobId> content = takeFrom<JobId>(bytes);
  if (!content || content->format.view() != JobId::currentFormat ||
      content->basePort < 1 || content->basePort > UINT16_MAX)
    reject("the job's id (its root info) was not made by this version of mc2, "
           "or was not copied whole");
  Job job{.name = content->secret.hex(),
          .rank = rank,
          .size = size,
          .hasRandomName = true};
  if (content->span != JobId::OneHost)
    job.root = {.place = {std::string(content->host.view()), std::nullopt},
                .basePort = content->basePort,
                .isNeeded = content->span == JobId::SeveralHosts,
                .machine = content->machine};
  else if (content->machine != thisMachine())
    reject("the job's id (its root info) was made on another host, where the "
           "launcher said that the job has only one; set HCCL_IF_IP there");
  return job;
}

} // namespace mc2::runtime
