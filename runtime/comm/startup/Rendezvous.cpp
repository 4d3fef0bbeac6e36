#include "runtime/comm/startup/Rendezvous.h"

#include "runtime/comm/sockets/LocalSocket.h"
#include "runtime/comm/sockets/Tcp.h"
#include "runtime/comm/startup/Answer.h"
#include "runtime/comm/startup/Secret.h"

#include <algorithm>
#include <fmt/format.h>
#include <system_error>
#include <thread>

namespace mc2::runtime {

using namespace std::chrono_literals;

/// How long ranks stay to pass on a failure.
static constexpr auto grace = 1s;
static constexpr auto redialInterval = 50ms;

std::optional<Address> findRoot(const Job &job, const Settings &settings) {
  if (!job.root)
    return std::nullopt;
  const std::string &host = job.root->place.host;
  std::optional<Address> address = Address::resolve(host);
  // Debian gives a host's own name a loopback address, which no other reaches.
  if (address && address->isLoopback() && host != "localhost" &&
      !Address::resolve(host, /*literalOnly=*/true))
    return configuredAddress(settings).value_or(defaultAddress());
  return address;
}

/// The port counts too: jobs that have no other name may share a root's host.
static Token tokenOf(const Job &job, const Settings &settings) {
  int port = job.root ? job.root->place.port.value_or(0) : 0;
  return Token::of(
      fmt::format("{}\n{}\n{}", job.name, port, settings.jobToken));
}

static Token markerOf(const Token &token, int rank) {
  return token.derive(fmt::format("rank {}", rank));
}

Rendezvous::Rendezvous(const Job &job, const Settings &settings)
    : job(job), settings(settings), token(tokenOf(job, settings)),
      members(job.size) {
  for (int rank = 0; rank < job.size; ++rank)
    names.push_back(fmt::format("rank {}", rank));
  if (!job.root)
    return;
  // Each listener that shares a port makes visitors dial more often, so names
  // spread over a few, unless the links need the ports too.
  uint64_t first = settings.basePort ? 0 : token.words[0] % 8;
  if (std::optional<int> port = job.root->place.port)
    ports = {*port};
  else
    ports = portsFrom(job.root->basePort.value_or(
                          settings.basePort.value_or(defaultBasePort)),
                      first);
}

std::vector<RankInfo> Rendezvous::gather(RankInfo own) {
  start = Clock::now();
  // Later rounds wait for work, such as loading libfabric, and not for people.
  deadline = start + (own.status != MC2_OK && isFirstRound ? grace
                      : isFirstRound ? settings.connectTimeout
                                     : std::max<std::chrono::microseconds>(
                                           settings.connectTimeout, 10s));
  own.patienceMicroseconds = (deadline - start) / 1us;
  if (job.size == 1)
    return {own};
  if (!job.hasRandomName)
    own.membership = NameHold::membership(token);
  if (isFirstRound)
    findHost(own);
  else if (toHost)
    toHost->send(asBytes(own));
  std::vector<RankInfo> all = toHost ? visit() : host(own);
  if (isFirstRound && !job.hasRandomName && !all.empty())
    holdName(all);
  isFirstRound = false;
  return all;
}

//===----------------------------------------------------------------------===//
// The job's name
//===----------------------------------------------------------------------===//

void Rendezvous::holdName(const std::vector<RankInfo> &all) {
  NameHold::setMembership(token, all.front().membership);
  if (job.rank != 0)
    return;
  auto openRemoteDoor = [&]() -> std::optional<Doorman> {
    if (!job.root || std::ranges::count(all, all.front().machine,
                                        &RankInfo::machine) == job.size)
      return std::nullopt;
    Socket listener = listenTcp(listeningAddress(), ports, /*isShared=*/true);
    if (!listener)
      return std::nullopt;
    return Doorman(std::move(listener),
                   [own = rendezvousKey(job, settings)] { return own; });
  };
  nameHold = std::make_unique<NameHold>(token, job.name, all, openRemoteDoor);
}

std::optional<Error> Rendezvous::askNameHolder(const RankInfo &info) const {
  return job.hasRandomName ? std::nullopt
                           : NameHold::ask(token, info, deadline);
}

//===----------------------------------------------------------------------===//
// Visitors
//===----------------------------------------------------------------------===//

bool Rendezvous::isAtRoot() const {
  if (!job.root)
    return true;
  if (job.root->machine)
    return job.root->machine == thisMachine();
  std::optional<Address> root = findRoot(job, settings);
  return job.rank == 0 || (root && root->isLocal());
}

bool Rendezvous::takeWelcome(Channel &channel) {
  std::optional<std::string> welcome = channel.receive();
  if (welcome) {
    hostName = *welcome;
    toHost = std::move(channel);
  }
  return welcome.has_value();
}

std::string Rendezvous::describeSilentHost(int pid) const {
  std::string who = "the rank";
  for (int rank = 0; rank < job.size; ++rank)
    if (connectLocal(markerOf(token, rank)))
      who = fmt::format("rank {}", rank);
  return fmt::format("{} (pid {} on this host), which came first, does not "
                     "answer; it may be stopped",
                     who, pid);
}

bool Rendezvous::tryLocally(const RankInfo &own) {
  if (std::optional<Error> refusal = askNameHolder(own))
    throw Error(*refusal);
  if (Socket listener = listenLocal(token)) {
    // Another rendezvous may have ended since, and its job may now hold the
    // name.
    if (std::optional<Error> refusal = askNameHolder(own))
      throw Error(*refusal);
    localDoor.emplace(std::move(listener));
    rankMarker = listenLocal(markerOf(token, job.rank));
    return true;
  }
  obstacle = "the rank of this host that came first does not answer";
  if (Socket socket = connectLocal(token)) {
    int pid = processAtOtherEnd(socket.get());
    Channel channel(std::move(socket));
    channel.send(asBytes(own));
    if (std::optional<std::string> welcome = channel.await(deadline + grace)) {
      hostName = *welcome;
      toHost = std::move(channel);
      return true;
    }
    if (!channel.hasEnded())
      obstacle = describeSilentHost(pid);
  }
  PollSet().wait(Clock::now() + 1ms);
  return false;
}

bool Rendezvous::tryRoot(const RankInfo &own, std::vector<Channel> &calls) {
  std::optional<Address> root = findRoot(job, settings);
  std::string where = job.root ? job.root->place.host : "";
  if (!root)
    obstacle = fmt::format("the name '{}' is unknown", where);
  if (!key)
    key = rendezvousKey(job, settings);
  // Another job may have taken the first ports, so all are tried at once.
  for (size_t index = 0; root && index < ports.size(); ++index) {
    if (index < calls.size() && !calls[index].hasEnded())
      continue;
    Channel call(root->withPort(ports[index]), *key);
    call.send(asBytes(own));
    if (index < calls.size())
      calls[index] = std::move(call);
    else
      calls.push_back(std::move(call));
  }

  for (auto end = Clock::now() + redialInterval; Clock::now() < end;) {
    PollSet set;
    for (Channel &call : calls) {
      if (takeWelcome(call))
        return true;
      call.watch(set);
    }
    set.wait(end);
  }
  if (!root)
    return false;

  // A port that has taken the call says more than those that have not.
  auto taken = std::ranges::find(calls, false, &Channel::isDialling);
  size_t index = taken == calls.end() ? 0 : taken - calls.begin();
  const Channel &call = calls[index];
  bool isRefused = !call.isDialling() && !call.isTrusted() && call.hasEnded();
  obstacle = fmt::format(
      "{}: {}", root->withPort(ports[index]).describe(),
      isRefused ? "it serves another job, or has another secret; if rank 0 has "
                  "started, " +
                      adviceOnSecret(job, settings)
      : call.error() != 0 ? std::generic_category().message(call.error())
      : call.isDialling() || call.hasEnded()
          ? "no answer"
          : "the rank that came first on that host does not answer; it may be "
            "stopped");
  // The job may yet open its own port, so this is no failure. But the user
  // should not wait for the timeout to learn the likely cause.
  if (isRefused && Clock::now() > start + 5s &&
      !std::exchange(hasWarnedOfSecret, true))
    log(LogLevel::Warning, "rank {} cannot join yet: {}", job.rank, obstacle);
  return false;
}

void Rendezvous::findHost(const RankInfo &own) {
  std::vector<Channel> calls;
  bool isLocal = isAtRoot();
  while (!(isLocal ? tryLocally(own) : tryRoot(own, calls)))
    if (Clock::now() >= deadline)
      fail(MC2_TIMEOUT,
           "cannot reach {} within {} s (HCCL_CONNECT_TIMEOUT): {}",
           isLocal ? "the other ranks" : "rank 0",
           inSeconds(settings.connectTimeout), obstacle);
  obstacle.clear();
}

std::vector<RankInfo> Rendezvous::visit() {
  // Outwait the host, which knows who is missing.
  if (std::optional<std::string> answer =
          toHost ? toHost->await(deadline + 2 * grace) : std::nullopt)
    return decodeRankInfos(*answer);
  if (toHost && toHost->error() == EBADMSG)
    fail(MC2_LINK_FAILED, "the link to {} carried damaged data during start-up",
         hostName);
  if (toHost && toHost->hasEnded())
    fail(MC2_PEER_FAILED, "{} left during start-up", hostName);
  fail(MC2_TIMEOUT, "{} did not answer within {:.2f} s (HCCL_CONNECT_TIMEOUT)",
       hostName, inSeconds(Clock::now() - start));
}

//===----------------------------------------------------------------------===//
// The host
//===----------------------------------------------------------------------===//

Address Rendezvous::listeningAddress() const {
  std::optional<Address> root = findRoot(job, settings);
  return root && root->isLocal()
             ? *root
             : configuredAddress(settings).value_or(defaultAddress());
}

/// Anyone may call, and a job on one host does without a key, so the lack of
/// one is no failure yet.
std::optional<Token> Rendezvous::findKeyForCaller() {
  try {
    return rendezvousKey(job, settings);
  } catch (const Error &error) {
    obstacle = error.what();
    if (!std::exchange(hasWarnedOfSecret, true))
      log(LogLevel::Warning, "other hosts cannot join: {}", obstacle);
    return std::nullopt;
  }
}

void Rendezvous::listenForOtherHosts() {
  // A job on one host opens no port. If nobody has said which kind this is,
  // ranks that do not turn up here are taken to be elsewhere.
  constexpr auto wait = 1s;
  if (!job.root || remoteDoor || !isFirstRound)
    return;
  bool isNeeded = job.root->isNeeded;
  if (!isNeeded && (refusal || Clock::now() < start + wait))
    return;
  Address address = listeningAddress();
  if (!isNeeded && address.isLoopback())
    return;
  // Running jobs keep their ports, so the ports are shared. A visitor dials
  // again until it reaches the listener that has its key.
  if (Socket listener = listenTcp(address, ports, /*isShared=*/true)) {
    remoteDoor.emplace(std::move(listener),
                       [this] { return findKeyForCaller(); });
    obstacle.clear();
  } else if (obstacle.empty()) {
    obstacle =
        fmt::format("{} is in use", address.withPort(ports[0]).describe());
    log(LogLevel::Warning, "{}; other hosts cannot join until it is free",
        obstacle);
  }
}

void Rendezvous::admit() {
  for (std::optional<Doorman> *door : {&localDoor, &remoteDoor})
    if (*door)
      for (Channel &channel : (*door)->admit()) {
        channel.send(hostName);
        arrivals.push_back(std::move(channel));
      }
}

void Rendezvous::refuse(const Error &error) {
  if (!refusal)
    refusal = error;
  deadline = std::min(deadline, Clock::now() + grace);
}

void Rendezvous::note(const RankInfo &info) {
  infos[info.rank] = info;
  names[info.rank] = info.name();
  if (info.status != MC2_OK && isFirstRound)
    refuse(info.error());
  // The first rank to give up must be able to say who is missing.
  auto patience = std::chrono::microseconds(
      std::clamp<int64_t>(info.patienceMicroseconds, 0, INT64_MAX / 2000));
  deadline = std::min(deadline, Clock::now() + patience);
}

void Rendezvous::hearArrivals() {
  std::erase_if(arrivals, [&](Channel &channel) {
    std::optional<std::string> message = channel.receive();
    if (!message)
      return channel.hasEnded();
    std::string_view bytes = *message;
    RankInfo info = takeFrom<RankInfo>(bytes).value_or(RankInfo{.version = 0});
    std::optional<std::string> misfit = info.misfit(job.size);
    if (std::optional<Error> stranger = askNameHolder(info)) {
      channel.send(encodeRefusal(*stranger));
      return true;
    }
    if (!misfit && (info.rank == job.rank || members[info.rank]))
      misfit = fmt::format(
          "the job has both {} and {}; if these are of two jobs, give "
          "each its own name, MASTER_PORT or MC2_JOB_TOKEN",
          info.name(), names[info.rank]);
    if (misfit) {
      refuse({MC2_INVALID_ARGUMENT, *misfit});
      refused.push_back(std::move(channel));
    } else {
      note(info);
      members[info.rank] = std::move(channel);
    }
    return true;
  });
}

void Rendezvous::hearMembers() {
  for (int rank = 0; rank < job.size; ++rank) {
    std::optional<Channel> &member = members[rank];
    if (!member)
      continue;
    std::string message = member->receive().value_or("");
    std::string_view bytes = message;
    if (std::optional<RankInfo> info = takeFrom<RankInfo>(bytes);
        info && info->rank == rank)
      note(*info);
    else if (member->error() == EBADMSG)
      refuse({MC2_LINK_FAILED,
              fmt::format("the link to {} carried damaged data during start-up",
                          names[rank])});
    else if (member->hasEnded())
      refuse({MC2_PEER_FAILED,
              fmt::format("{} left during start-up", names[rank])});
  }
}

Error Rendezvous::timeoutError() const {
  std::vector<std::string> missing;
  for (int rank = 0; rank < job.size; ++rank)
    if (!infos[rank])
      missing.push_back(names[rank]);
  std::string hint = obstacle;
  if (remoteDoor && remoteDoor->hasSeenOtherKey())
    hint = "a caller was of another job, or had another secret; " +
           adviceOnSecret(job, settings);
  return {
      MC2_TIMEOUT,
      fmt::format("{} did not join within {:.2f} s (HCCL_CONNECT_TIMEOUT){}{}",
                  fmt::join(missing, ", "), inSeconds(Clock::now() - start),
                  hint.empty() ? "" : "; ", hint)};
}

void Rendezvous::answer(const std::string &message) {
  // The doors stay until rank 0 holds the name, which it does by the second
  // round. They must be gone before any rank can begin the job's next
  // rendezvous.
  if (refusal || !isFirstRound) {
    localDoor.reset();
    remoteDoor.reset();
    rankMarker = {};
    arrivals.clear();
  }
  std::vector<Channel *> all;
  for (std::optional<Channel> &member : members)
    if (member)
      all.push_back(&*member);
  for (Channel &channel : refused)
    all.push_back(&channel);
  for (Channel *channel : all)
    channel->send(message);

  Clock::time_point end = std::max(deadline, Clock::now() + grace);
  for (Channel *channel : all)
    while (!channel->flush() && Clock::now() < end) {
      PollSet set;
      channel->watch(set);
      set.wait(end);
    }
}

std::vector<RankInfo> Rendezvous::host(const RankInfo &own) {
  hostName = own.name();
  infos.assign(job.size, std::nullopt);
  note(own);
  while (true) {
    try {
      listenForOtherHosts();
      admit();
    } catch (const Error &error) {
      refuse(error);
      break;
    }
    hearArrivals();
    hearMembers();
    int64_t heard =
        std::ssize(refused) +
        std::ranges::count(infos, true, &std::optional<RankInfo>::has_value);
    if (heard >= job.size || (refusal && !isFirstRound))
      break;
    if (Clock::now() >= deadline) {
      refuse(timeoutError());
      break;
    }

    PollSet set;
    for (const std::optional<Doorman> *door : {&localDoor, &remoteDoor})
      if (*door)
        (*door)->watch(set);
    for (const Channel &channel : arrivals)
      channel.watch(set);
    for (const std::optional<Channel> &member : members)
      if (member)
        member->watch(set);
    set.wait(std::min(deadline, Clock::now() + redialInterval));
  }

  if (std::optional<Error> error = refusal) {
    answer(encodeRefusal(*error));
    throw SharedError(error->status(), error->what());
  }
  std::vector<RankInfo> all;
  all.reserve(infos.size());
  for (const std::optional<RankInfo> &info : infos)
    all.push_back(info.value_or(own));
  answer(encodeRankInfos(all));
  return all;
}

} // namespace mc2::runtime
