#include "runtime/comm/sockets/Channel.h"

#include "runtime/comm/sockets/LocalSocket.h"
#include "runtime/comm/sockets/Tcp.h"
#include "runtime/support/Text.h"

#include <algorithm>

namespace mc2::runtime {

Channel::Channel(Socket socket, const Token &key)
    : stream(std::move(socket)), tls(std::make_unique<Tls>(Tls::Server, key)) {}

Channel::Channel(const Address &address, const Token &key) : diallingKey(key) {
  stream = dialTcp(address, failure);
  isDrained = !stream;
}

void Channel::watch(PollSet &set) const {
  bool wantsToSend = isDialling() || !(tls ? tls->outgoing : outgoing).empty();
  if (!isDrained)
    set.add(stream.get(), wantsToSend ? POLLIN | POLLOUT : POLLIN);
}

void Channel::send(std::string_view message) {
  outgoing += asBytes(static_cast<uint32_t>(message.size()));
  outgoing += message;
  flush();
}

/// Most calls go to ports where nobody listens, so the handshake, which takes
/// far longer than a refusal, begins only once a call is taken.
bool Channel::finishDialling() {
  if (!diallingKey || isDrained)
    return true;
  if (::send(stream.get(), nullptr, 0, MSG_NOSIGNAL) == 0) {
    tls = std::make_unique<Tls>(Tls::Client, *diallingKey);
    diallingKey.reset();
  } else if (errno != EAGAIN) {
    failure = errno;
    isDrained = true;
  }
  return !diallingKey || isDrained;
}

bool Channel::flush() {
  if (!finishDialling())
    return false;
  if (tls && tls->isEstablished())
    tls->encrypt(std::exchange(outgoing, {}));
  std::string &wire = tls ? tls->outgoing : outgoing;
  while (!wire.empty() && !isDrained) {
    ssize_t bytes =
        ::send(stream.get(), wire.data(), wire.size(), MSG_NOSIGNAL);
    if (bytes < 0 && errno == EAGAIN)
      return false;
    if (bytes < 0) {
      // A socket reports an error once, so reading would now see a plain end.
      // EPIPE follows one.
      if (errno != EPIPE && failure == 0)
        failure = errno;
      break;
    }
    wire.erase(0, bytes);
  }
  wire.clear();
  return outgoing.empty() || isDrained;
}

bool Channel::fill() {
  if (isDrained || isDialling())
    return false;
  std::array<char, 4096> buffer;
  ssize_t bytes = recv(stream.get(), buffer.data(), buffer.size(), 0);
  if (bytes <= 0) {
    isDrained = bytes == 0 || errno != EAGAIN;
    if (isDrained && bytes < 0 && failure == 0)
      failure = errno;
    return false;
  }
  isHeard = true;
  std::string_view wire(buffer.data(), bytes);
  auto append = [&](std::string_view plaintext) { incoming += plaintext; };
  if (!tls) {
    append(wire);
  } else if (tls->decrypt(wire, append)) {
    flush(); // The handshake may have an answer, or may have just ended.
  } else {
    isDrained = true;
    failure = EBADMSG;
  }
  return true;
}

std::optional<std::string> Channel::receive() {
  flush();
  do {
    std::string_view rest = incoming;
    std::optional<uint32_t> length = takeFrom<uint32_t>(rest);
    if (length > maxMessageBytes) {
      isDrained = true;
      failure = EBADMSG;
    } else if (length && rest.size() >= *length) {
      std::string message(rest.substr(0, *length));
      incoming.erase(0, sizeof *length + *length);
      return message;
    }
  } while (fill());
  return std::nullopt;
}

std::optional<std::string> Channel::await(Clock::time_point deadline) {
  while (true) {
    if (std::optional<std::string> message = receive();
        message || hasEnded() || Clock::now() >= deadline)
      return message;
    PollSet set;
    watch(set);
    set.wait(deadline);
  }
}

bool Channel::shakeHands() {
  flush();
  if (!isTrusted())
    fill(); // Only once, so that a stranger who keeps sending holds up nobody.
  return isTrusted();
}

void Doorman::watch(PollSet &set) const {
  set.add(listener.get());
  for (const Caller &caller : callers)
    caller.channel.watch(set);
}

bool Doorman::hear(Caller &caller, std::vector<Channel> &admitted) {
  Channel &channel = caller.channel;
  if (channel.shakeHands()) {
    admitted.push_back(std::move(channel));
    return true;
  }
  if (!channel.hasEnded() && Clock::now() < caller.deadline)
    return false;
  log(LogLevel::Debug, "dropped a connection that lacks this job's key");
  sawOtherKey |= channel.error() == EBADMSG;
  channel.socket().resetOnClose();
  return true;
}

std::vector<Channel> Doorman::admit() {
  // Strangers must not use up the process's descriptors, or its time. All ranks
  // may be in their handshake at once.
  constexpr size_t maxCallers = maxRanks;
  constexpr std::chrono::seconds patience(5);
  std::vector<Channel> admitted;
  std::erase_if(callers,
                [&](Caller &caller) { return hear(caller, admitted); });
  for (size_t attempt = 0; attempt < maxCallers; ++attempt) {
    Socket socket = listener.accept();
    if (!socket)
      break;
    if (!findKey) {
      if (!isOtherUser(socket))
        admitted.emplace_back(std::move(socket));
      continue;
    }
    if (!key)
      key = findKey();
    if (!key)
      continue;
    Caller caller{{std::move(socket), *key}, Clock::now() + patience};
    if (hear(caller, admitted))
      continue;
    if (callers.size() == maxCallers) {
      // The oldest of the silent ones goes, or else the oldest of all.
      auto victim =
          std::ranges::min_element(callers, {}, [](const Caller &each) {
            return each.channel.hasHeard();
          });
      victim->channel.socket().resetOnClose();
      callers.erase(victim);
    }
    callers.push_back(std::move(caller));
  }
  return admitted;
}

} // namespace mc2::runtime
