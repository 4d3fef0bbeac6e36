#include "runtime/startup/Meeting.h"

#include "runtime/sockets/LocalSocket.h"
#include "runtime/sockets/Tcp.h"
#include "runtime/startup/Answer.h"
#include "runtime/startup/Secret.h"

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

Meeting::Meeting(const Job &job, const Settings &settings)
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

std::vector<Card> Meeting::gather(Card own) {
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
  std::vector<Card> all = toHost ? visit() : host(own);
  if (isFirstRound && !job.hasRandomName && !all.empty())
    holdName(all);
  isFirstRound = false;
  return all;
}

//===----------------------------------------------------------------------===//
// The job's name
//===----------------------------------------------------------------------===//

void Meeting::holdName(const std::vector<Card> &all) {
  NameHold::setMembership(token, all.front().membership);
  if (job.rank != 0)
    return;
  auto openRemoteDoor = [&]() -> std::optional<Doorman> {
    if (!job.root || std::ranges::count(all, all.front().machine,
                                        &Card::machine) == job.size)
      return std::nullopt;
    Socket listener = listenTcp(listeningAddress(), ports, /*isShared=*/true);
    if (!listener)
      return std::nullopt;
    return Doorman(std::move(listener),
                   [own = meetingKey(job, settings)] { return own; });
  };
  nameHold = std::make_unique<NameHold>(token, job.name, all, openRemoteDoor);
}

std::optional<Error> Meeting::askNameHolder(const Card &card) const {
  return job.hasRandomName ? std::nullopt
                           : NameHold::ask(token, card, deadline);
}

//===----------------------------------------------------------------------===//
// Visitors
//===----------------------------------------------------------------------===//

bool Meeting::isAtRoot() const {
  if (!job.root)
    return true;
  if (job.root->machine)
    return job.root->machine == thisMachine();
  std::optional<Address> root = findRoot(job, settings);
  return job.rank == 0 || (root && root->isLocal());
}

bool Meeting::takeWelcome(Channel &channel) {
  std::optional<std::string> welcome = channel.receive();
  if (welcome) {
    hostName = *welcome;
    toHost = std::move(channel);
  }
  return welcome.has_value();
}

std::string Meeting::describeSilentHost(int pid) const {
  std::string who = "the rank";
  for (int rank = 0; rank < job.size; ++rank)
    if (connectLocal(markerOf(token, rank)))
      who = fmt::format("rank {}", rank);
  return fmt::format("{} (pid {} on this host), which came first, does not "
                     "answer; it may be stopped",
                     who, pid);
}

bool Meeting::tryLocally(const Card &own) {
  if (std::optional<Error> refusal = askNameHolder(own))
    throw Error(*refusal);
  if (Socket listener = listenLocal(token)) {
    // Another meeting may have ended since, and its job may now hold the name.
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

bool Meeting::tryRoot(const Card &own, std::vector<Channel> &calls) {
  std::optional<Address> root = findRoot(job, settings);
  std::string where = job.root ? job.root->place.host : "";
  if (!root)
    obstacle = fmt::format("the name '{}' is unknown", where);
  if (!key)
    key = meetingKey(job, settings);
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

void Meeting::findHost(const Card &own) {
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

std::vector<Card> Meeting::visit() {
  // Outwait the host, which knows who is missing.
  if (std::optional<std::string> answer =
          toHost ? toHost->await(deadline + 2 * grace) : std::nullopt)
    return decodeCards(*answer);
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

Address Meeting::listeningAddress() const {
  std::optional<Address> root = findRoot(job, settings);
  return root && root->isLocal()
             ? *root
             : configuredAddress(settings).value_or(defaultAddress());
}

/// Anyone may call, and a job on one host does without a key, so the lack of
/// one is no failure yet.
std::optional<Token> Meeting::findKeyForCaller() {
  try {
    return meetingKey(job, settings);
  } catch (const Error &error) {
    obstacle = error.what();
    if (!std::exchange(hasWarnedOfSecret, true))
      log(LogLevel::Warning, "other hosts cannot join: {}", obstacle);
    return std::nullopt;
  }
}

void Meeting::listenForOtherHosts() {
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

void Meeting::admit() {
  for (std::optional<Doorman> *door : {&localDoor, &remoteDoor})
    if (*door)
      for (Channel &channel : (*door)->admit()) {
        channel.send(hostName);
        arrivals.push_back(std::move(channel));
      }
}

void Meeting::refuse(const Error &error) {
  if (!refusal)
    refusal = error;
  deadline = std::min(deadline, Clock::now() + grace);
}

void Meeting::note(const Card &card) {
  cards[card.rank] = card;
  names[card.rank] = card.name();
  if (card.status != MC2_OK && isFirstRound)
    refuse(card.error());
  // The first rank to give up must be able to say who is missing.
  auto patience = std::chrono::microseconds(
      std::clamp<int64_t>(card.patienceMicroseconds, 0, INT64_MAX / 2000));
  deadline = std::min(deadline, Clock::now() + patience);
}

void Meeting::hearArrivals() {
  std::erase_if(arrivals, [&](Channel &channel) {
    std::optional<std::string> message = channel.receive();
    if (!message)
      return channel.hasEnded();
    std::string_view bytes = *message;
    Card card = takeFrom<Card>(bytes).value_or(Card{.version = 0});
    std::optional<std::string> misfit = card.misfit(job.size);
    if (std::optional<Error> stranger = askNameHolder(card)) {
      channel.send(encodeRefusal(*stranger));
      return true;
    }
    if (!misfit && (card.rank == job.rank || members[card.rank]))
      misfit = fmt::format(
          "the job has both {} and {}; if these are of two jobs, give "
          "each its own name, MASTER_PORT or MC2_JOB_TOKEN",
          card.name(), names[card.rank]);
    if (misfit) {
      refuse({MC2_INVALID_ARGUMENT, *misfit});
      refused.push_back(std::move(channel));
    } else {
      note(card);
      members[card.rank] = std::move(channel);
    }
    return true;
  });
}

void Meeting::hearMembers() {
  for (int rank = 0; rank < job.size; ++rank) {
    std::optional<Channel> &member = members[rank];
    if (!member)
      continue;
    std::string message = member->receive().value_or("");
    std::string_view bytes = message;
    if (std::optional<Card> card = takeFrom<Card>(bytes);
        card && card->rank == rank)
      note(*card);
    else if (member->error() == EBADMSG)
      refuse({MC2_LINK_FAILED,
              fmt::format("the link to {} carried damaged data during start-up",
                          names[rank])});
    else if (member->hasEnded())
      refuse({MC2_PEER_FAILED,
              fmt::format("{} left during start-up", names[rank])});
  }
}

Error Meeting::timeoutError() const {
  std::vector<std::string> missing;
  for (int rank = 0; rank < job.size; ++rank)
    if (!cards[rank])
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

void Meeting::answer(const std::string &message) {
  // The doors stay until rank 0 holds the name, which it does by the second
  // round. They must be gone before any rank can begin the job's next meeting.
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

std::vector<Card> Meeting::host(const Card &own) {
  hostName = own.name();
  cards.assign(job.size, std::nullopt);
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
        std::ranges::count(cards, true, &std::optional<Card>::has_value);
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
  std::vector<Card> all;
  all.reserve(cards.size());
  for (const std::optional<Card> &card : cards)
    all.push_back(card.value_or(own));
  answer(encodeCards(all));
  return all;
}

} // namespace mc2::runtime
