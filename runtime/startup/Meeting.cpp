#include "runtime/startup/Meeting.h"

#include "runtime/sockets/LocalSocket.h"
#include "runtime/sockets/Tcp.h"

#include <algorithm>
#include <fmt/format.h>
#include <system_error>
#include <thread>

namespace mc2::runtime {

using namespace std::chrono_literals;

// A visitor sends cards. The host first sends its name, and then answers each
// card with a status, followed by all cards or by the text of the error.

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

Meeting::Meeting(const Job &job, const Settings &settings)
    : job(job), settings(settings), token(tokenOf(job, settings)),
      members(job.size) {
  for (int rank = 0; rank < job.size; ++rank)
    names.push_back(fmt::format("rank {}", rank));
  if (!job.root)
    return;
  if (std::optional<int> port = job.root->place.port)
    ports = {*port};
  else
    ports = portsFrom(job.root->basePort.value_or(
        settings.basePort.value_or(defaultBasePort)));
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
  if (isFirstRound)
    findHost(own);
  else if (toHost)
    toHost->send(asBytes(own));
  std::vector<Card> all = toHost ? visit() : host(own);
  isFirstRound = false;
  return all;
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

bool Meeting::tryLocally(const Card &own) {
  if (Socket listener = listenLocal(token)) {
    localDoor.emplace(std::move(listener), token);
    return true;
  }
  if (Socket socket = connectLocal(token)) {
    Channel channel(std::move(socket), token);
    channel.send(asBytes(own));
    while (!channel.hasEnded() &&
           awaitReadable(std::array{channel.socket().get()}, deadline + grace))
      if (takeWelcome(channel))
        return true;
  }
  obstacle = "the rank of this host that came first does not answer";
  std::this_thread::sleep_for(1ms);
  return false;
}

bool Meeting::tryRoot(const Card &own, std::vector<Channel> &calls) {
  std::optional<Address> root = findRoot(job, settings);
  std::string where = job.root ? job.root->place.host : "";
  if (!root)
    obstacle = fmt::format("the name '{}' is unknown", where);
  // Another job may have taken the first ports, so all are tried at once.
  for (size_t index = 0; root && index < ports.size(); ++index) {
    if (index < calls.size() && !calls[index].hasEnded())
      continue;
    Channel call(root->withPort(ports[index]), token);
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
  if (root) {
    int error = calls.front().error();
    obstacle =
        fmt::format("{}: {}", root->withPort(ports.front()).describe(),
                    error == ECONNRESET
                        ? "it serves another job, or has another MC2_JOB_TOKEN"
                    : error != 0 ? std::generic_category().message(error)
                                 : "no answer");
  }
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
  std::optional<std::string> answer;
  while (toHost && !(answer = toHost->receive())) {
    if (toHost->hasEnded())
      fail(MC2_PEER_FAILED, "{} left during start-up", hostName);
    if (Clock::now() >= deadline + 2 * grace)
      fail(MC2_TIMEOUT,
           "{} did not answer within {:.2f} s (HCCL_CONNECT_TIMEOUT)", hostName,
           inSeconds(Clock::now() - start));
    PollSet set;
    toHost->watch(set);
    set.wait(deadline + 2 * grace);
  }
  std::string_view rest = answer ? std::string_view(*answer) : "";
  if (int32_t status = takeFrom<int32_t>(rest).value_or(MC2_OK))
    throw SharedError(failureOf(status), std::string(rest));
  return takeCards(rest);
}

//===----------------------------------------------------------------------===//
// The host
//===----------------------------------------------------------------------===//

void Meeting::listenForOtherHosts() {
  // A job on one host opens no port. If nobody has said which kind this is,
  // ranks that do not turn up here are taken to be elsewhere.
  constexpr auto wait = 1s;
  if (!job.root || remoteDoor || !isFirstRound)
    return;
  bool isNeeded = job.root->isNeeded;
  if (!isNeeded && (refusal || Clock::now() < start + wait))
    return;
  std::optional<Address> address = findRoot(job, settings);
  if (!isNeeded && address && address->isLoopback())
    return;
  if (!address || !address->isLocal())
    address = configuredAddress(settings).value_or(defaultAddress());
  // The port may be in use for a moment, by another meeting.
  if (Socket listener = listenTcp(*address, ports)) {
    remoteDoor.emplace(std::move(listener), token);
    obstacle.clear();
  } else if (obstacle.empty()) {
    obstacle =
        fmt::format("{} is in use", address->withPort(ports[0]).describe());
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
    if (!misfit && cards[card.rank])
      misfit = fmt::format("the job has both {} and {}", card.name(),
                           names[card.rank]);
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
  return {
      MC2_TIMEOUT,
      fmt::format("{} did not join within {:.2f} s (HCCL_CONNECT_TIMEOUT){}{}",
                  fmt::join(missing, ", "), inSeconds(Clock::now() - start),
                  obstacle.empty() ? "" : "; ", obstacle)};
}

void Meeting::answer(const std::string &message) {
  // The name must be free before any rank can begin the job's next meeting.
  localDoor.reset();
  remoteDoor.reset();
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
    std::string message =
        std::string(asBytes<int32_t>(error->status())) + error->what();
    answer(message);
    throw SharedError(error->status(), error->what());
  }
  std::string message(asBytes<int32_t>(MC2_OK));
  std::vector<Card> all;
  for (const std::optional<Card> &card : cards)
    message += asBytes(all.emplace_back(card.value_or(own)));
  answer(message);
  return all;
}

} // namespace mc2::runtime
