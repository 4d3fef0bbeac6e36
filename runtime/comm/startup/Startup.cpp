#include "runtime/comm/startup/Startup.h"

#include "runtime/comm/sockets/LocalSocket.h"
#include "runtime/comm/sockets/Tcp.h"
#include "runtime/comm/startup/Rendezvous.h"
#include "runtime/threads/Cpu.h"

#include <algorithm>
#include <unistd.h>

namespace mc2::runtime {

namespace {

/// Each step ends with an exchange of rank infos, which spreads any failure. So
/// no step waits for a rank that has failed, and a rank that dies ends the
/// exchange.
class Startup {
public:
  Startup(const Job &job, const Settings &settings, GatherRankInfos gather)
      : job(job), settings(settings), gather(std::move(gather)) {}

  void run(const StartupSteps &steps);

private:
  void step(const std::function<void()> &work);
  void fillRankInfo();
  void approachNeighbours();
  Address chooseAddress() const;
  void listenForLinks();
  void handOutMemory();
  void takeMemory();

  const Job &job;
  const Settings &settings;
  GatherRankInfos gather;
  RankInfo own;
  std::vector<RankInfo> infos;
  /// The first is their leader, which makes the memory.
  std::vector<int> neighbours;
  Socket localListener, toLeader, linkListener;
  std::vector<FileDescriptor> memory, processes;
};

} // namespace

void Startup::step(const std::function<void()> &work) {
  std::optional<Error> failure;
  try {
    work();
  } catch (...) {
    failure = currentError();
    own.status = failure->status();
    own.failure = std::string_view(failure->what());
  }
  try {
    infos = gather(own);
    checkRankInfos(infos, job.size);
  } catch (const Error &) {
    // This rank's own cause says more than that it could not pass it on.
    if (!failure || failure->status() == MC2_PEER_FAILED)
      throw;
  }
  if (failure)
    throw Error(*failure);
}

void Startup::fillRankInfo() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  own.rank = job.rank;
  own.size = job.size;
  own.pid = getpid();
  own.host = std::string_view(host.data());
  if (settings.problem)
    throw Error(*settings.problem);
  own.bufferMegabytes = settings.bufferMegabytes;
  own.machine = thisMachine();
  own.nonce = Token::random();
  own.key = Token::random();
  own.encryptsData = settings.encryptsData;
  own.server =
      std::string_view(job.server.empty() ? settings.serverId : job.server);
  own.supernode = std::string_view(job.supernode.empty() ? settings.supernodeId
                                                         : job.supernode);
  own.cores = allowedCores();
  own.quota = readCpuQuota();
  localListener = listenLocal(own.nonce);
}

void Startup::approachNeighbours() {
  neighbours = Peers::neighboursOf(job.rank, infos);
  processes.push_back(watchProcess(own.pid));
  const RankInfo &leader = infos[neighbours.front()];
  if (leader.rank == job.rank) {
    memory = createSharedMemory(
        Peers::sharedBytes(std::ssize(neighbours), own.bufferMegabytes));
    return;
  }
  localListener = {};
  toLeader = connectLocal(leader.nonce);
  if (!toLeader)
    fail(MC2_PEER_FAILED, "{} has left, or belongs to another user",
         leader.name());
  sendParcel(toLeader, job.rank, std::array{processes.front().get()});
}

Address Startup::chooseAddress() const {
  if (std::optional<Address> address = configuredAddress(settings))
    return *address;
  if (std::optional<Address> address = Address::resolve(job.address, true);
      address && address->isLocal())
    return *address;
  if (std::ranges::count(infos, own.machine, &RankInfo::machine) == job.size)
    return Address::loopback();
  if (std::optional<Address> root = findRoot(job, settings))
    if (std::optional<Address> source = root->sourceOfRoute())
      return *source;
  return defaultAddress();
}

void Startup::listenForLinks() {
  Address address = chooseAddress();
  linkListener = listenTcp(address, portsFrom(settings.basePort));
  if (!linkListener)
    fail(MC2_SYSTEM_ERROR, "{} has no free port from {} (HCCL_IF_BASE_PORT)",
         address.host(), settings.basePort.value_or(0));
  own.listener = boundAddress(linkListener);
}

void Startup::handOutMemory() {
  // Closed on failure too, which ends the others' wait.
  Socket listener = std::move(localListener);
  processes.resize(neighbours.size());
  // All of them called before the last exchange of rank infos.
  std::vector<Socket> sockets;
  while (Socket socket = listener.accept()) {
    std::optional<Parcel> parcel = isOtherUser(socket)
                                       ? std::nullopt
                                       : receiveParcel(socket, Clock::now());
    if (!parcel || parcel->descriptors.size() != 1)
      continue;
    auto found = std::ranges::find(neighbours, parcel->label);
    if (found == neighbours.end())
      continue;
    processes[found - neighbours.begin()] = std::move(parcel->descriptors[0]);
    sockets.push_back(std::move(socket));
  }

  std::vector<int> descriptors;
  for (size_t index = 0; index < neighbours.size(); ++index) {
    if (!processes[index])
      fail(MC2_PEER_FAILED, "{} left during start-up",
           infos[neighbours[index]].name());
    descriptors.push_back(processes[index].get());
  }
  for (const FileDescriptor &piece : memory)
    descriptors.push_back(piece.get());
  for (const Socket &socket : sockets)
    sendParcel(socket, job.rank, descriptors);
}

void Startup::takeMemory() {
  std::optional<Parcel> parcel =
      receiveParcel(toLeader, Clock::now() + settings.connectTimeout +
                                  std::chrono::seconds(1));
  if (!parcel || parcel->descriptors.size() <= neighbours.size())
    fail(MC2_PEER_FAILED, "{} did not hand out the shared memory",
         infos[neighbours.front()].name());
  processes = std::move(parcel->descriptors);
  std::move(processes.begin() + std::ssize(neighbours), processes.end(),
            std::back_inserter(memory));
  processes.resize(neighbours.size());
}

void Startup::run(const StartupSteps &steps) {
  step([&] { fillRankInfo(); });
  step([&] {
    approachNeighbours();
    if (std::ssize(neighbours) < job.size)
      listenForLinks();
    steps.prepare(own);
  });
  step([&] {
    toLeader ? takeMemory() : handOutMemory();
    steps.adopt(
        std::make_unique<Peers>(job.rank, infos, memory, std::move(processes)));
  });
  if (linkListener)
    step([&] { steps.link(std::move(linkListener)); });
}

/// The caller may carry the infos in clear text, so the key of the links also
/// depends on MC2_JOB_TOKEN, which does not travel.
static std::vector<RankInfo> gatherThroughCaller(const GatherRankInfos &gather,
                                                 RankInfo own,
                                                 const Settings &settings) {
  own.tokenProof = own.nonce.derive(settings.jobToken);
  std::vector<RankInfo> infos = gather(own);
  checkRankInfos(infos, own.size);
  bool spansServers = std::ranges::any_of(
      infos, [&](const RankInfo &info) { return !info.sharesMemoryWith(own); });
  for (const RankInfo &info : infos)
    if (spansServers && info.tokenProof != info.nonce.derive(settings.jobToken))
      reject("MC2_JOB_TOKEN differs between {} and {}", own.name(),
             info.name());
  infos.front().key = infos.front().key.derive(settings.jobToken);
  return infos;
}

std::unique_ptr<NameHold> startUp(Job job, const Settings &settings,
                                  const GatherRankInfos &gather,
                                  const StartupSteps &steps) {
  requireRank(job.rank, job.size);
  // A job's id says where it was made.
  if (settings.root && !(job.root && job.root->machine))
    job.root = {.place = *settings.root};
  if (gather) {
    Startup(job, settings, [&](const RankInfo &own) {
      return gatherThroughCaller(gather, own, settings);
    }).run(steps);
    return nullptr;
  }
  Rendezvous rendezvous(job, settings);
  Startup(job, settings, [&](const RankInfo &own) {
    return rendezvous.gather(own);
  }).run(steps);
  return rendezvous.takeNameHold();
}

} // namespace mc2::runtime
