#include "runtime/startup/Startup.h"

#include "runtime/sockets/LocalSocket.h"
#include "runtime/sockets/Tcp.h"
#include "runtime/startup/Meeting.h"
#include "runtime/threads/Cpu.h"

#include <algorithm>
#include <unistd.h>

namespace mc2::runtime {

namespace {

/// Each step ends with an exchange of cards, which spreads any failure. So no
/// step waits for a rank that has failed, and a rank that dies ends the
/// exchange.
class Startup {
public:
  Startup(const Job &job, const Settings &settings, GatherCards gather)
      : job(job), settings(settings), gather(std::move(gather)) {}

  void run(const StartupSteps &steps);

private:
  void step(const std::function<void()> &work);
  void fillCard();
  void approachNeighbours();
  Address chooseAddress() const;
  void listenForLinks();
  void handOutMemory();
  void takeMemory();

  const Job &job;
  const Settings &settings;
  GatherCards gather;
  Card own;
  std::vector<Card> cards;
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
    cards = gather(own);
    checkCards(cards, job.size);
  } catch (const Error &) {
    // This rank's own cause says more than that it could not pass it on.
    if (!failure || failure->status() == MC2_PEER_FAILED)
      throw;
  }
  if (failure)
    throw Error(*failure);
}

void Startup::fillCard() {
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
  neighbours = Peers::neighboursOf(job.rank, cards);
  processes.push_back(watchProcess(own.pid));
  const Card &leader = cards[neighbours.front()];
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
  if (std::ranges::count(cards, own.machine, &Card::machine) == job.size)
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
  // All of them called before the last exchange of cards.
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
           cards[neighbours[index]].name());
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
         cards[neighbours.front()].name());
  processes = std::move(parcel->descriptors);
  std::move(processes.begin() + std::ssize(neighbours), processes.end(),
            std::back_inserter(memory));
  processes.resize(neighbours.size());
}

void Startup::run(const StartupSteps &steps) {
  step([&] { fillCard(); });
  step([&] {
    approachNeighbours();
    if (std::ssize(neighbours) < job.size)
      listenForLinks();
    steps.prepare(own);
  });
  step([&] {
    toLeader ? takeMemory() : handOutMemory();
    steps.adopt(
        std::make_unique<Peers>(job.rank, cards, memory, std::move(processes)));
  });
  if (linkListener)
    step([&] { steps.link(std::move(linkListener)); });
}

/// The caller may carry the cards in clear text, so the key of the links also
/// depends on MC2_JOB_TOKEN, which does not travel.
static std::vector<Card> gatherThroughCaller(const GatherCards &gather,
                                             Card own,
                                             const Settings &settings) {
  own.tokenProof = own.nonce.derive(settings.jobToken);
  std::vector<Card> cards = gather(own);
  checkCards(cards, own.size);
  bool spansServers = std::ranges::any_of(
      cards, [&](const Card &card) { return !card.sharesMemoryWith(own); });
  for (const Card &card : cards)
    if (spansServers && card.tokenProof != card.nonce.derive(settings.jobToken))
      reject("MC2_JOB_TOKEN differs between {} and {}", own.name(),
             card.name());
  cards.front().key = cards.front().key.derive(settings.jobToken);
  return cards;
}

std::unique_ptr<NameHold> startUp(Job job, const Settings &settings,
                                  const GatherCards &gather,
                                  const StartupSteps &steps) {
  requireRank(job.rank, job.size);
  // A job's id says where it was made.
  if (settings.root && !(job.root && job.root->machine))
    job.root = {.place = *settings.root};
  if (gather) {
    Startup(job, settings, [&](const Card &own) {
      return gatherThroughCaller(gather, own, settings);
    }).run(steps);
    return nullptr;
  }
  Meeting meeting(job, settings);
  Startup(job, settings, [&](const Card &own) {
    return meeting.gather(own);
  }).run(steps);
  return meeting.takeNameHold();
}

} // namespace mc2::runtime
