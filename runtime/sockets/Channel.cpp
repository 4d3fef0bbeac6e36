#include "runtime/sockets/Channel.h"

#include "runtime/sockets/LocalSocket.h"
#include "runtime/sockets/Tcp.h"
#include "runtime/support/Text.h"

namespace mc2::runtime {

Channel::Channel(Socket socket, const Token &token)
    : stream(std::move(socket)), outgoing(asBytes(token)) {}

Channel::Channel(const Address &address, const Token &token)
    : outgoing(asBytes(token)) {
  stream = dialTcp(address, failure);
  isDrained = !stream;
}

void Channel::watch(PollSet &set) const {
  if (!isDrained)
    set.add(stream.get(), outgoing.empty() ? POLLIN : POLLIN | POLLOUT);
}

void Channel::send(std::string_view message) {
  outgoing += asBytes(static_cast<uint32_t>(message.size()));
  outgoing += message;
  flush();
}

bool Channel::flush() {
  while (!outgoing.empty() && !isDrained) {
    ssize_t bytes =
        ::send(stream.get(), outgoing.data(), outgoing.size(), MSG_NOSIGNAL);
    if (bytes < 0 && errno == EAGAIN)
      return false;
    if (bytes < 0) {
      // A socket reports an error once, so reading would now see a plain end.
      // EPIPE follows one.
      if (errno != EPIPE && failure == 0)
        failure = errno;
      break;
    }
    outgoing.erase(0, bytes);
  }
  outgoing.clear();
  return true;
}

bool Channel::fill() {
  if (isDrained)
    return false;
  std::array<char, 4096> buffer;
  ssize_t bytes = recv(stream.get(), buffer.data(), buffer.size(), 0);
  if (bytes > 0) {
    incoming.append(buffer.data(), bytes);
    return true;
  }
  isDrained = bytes == 0 || errno != EAGAIN;
  if (isDrained && bytes < 0 && failure == 0)
    failure = errno;
  return false;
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

void Doorman::watch(PollSet &set) const {
  set.add(listener.get());
  for (const Caller &caller : callers)
    set.add(caller.socket.get());
}

bool Doorman::hear(Caller &caller, std::vector<Channel> &admitted) const {
  ssize_t bytes = recv(caller.socket.get(),
                       reinterpret_cast<char *>(&caller.shown) + caller.bytes,
                       sizeof token - caller.bytes, 0);
  bool isOpen = bytes > 0 || (bytes < 0 && errno == EAGAIN);
  caller.bytes += std::max<ssize_t>(bytes, 0);
  if (caller.bytes < sizeof token && isOpen && Clock::now() < caller.deadline)
    return false;
  if (caller.bytes == sizeof token && caller.shown == token) {
    admitted.emplace_back(std::move(caller.socket));
  } else {
    log(LogLevel::Debug, "dropped a connection that lacks this job's token");
    caller.socket.resetOnClose();
  }
  return true;
}

std::vector<Channel> Doorman::admit() {
  // Strangers must not use up the process's descriptors, or its time.
  constexpr size_t maxCallers = 64;
  constexpr std::chrono::seconds patience(5);
  std::vector<Channel> admitted;
  std::erase_if(callers,
                [&](Caller &caller) { return hear(caller, admitted); });
  for (size_t turn = 0; turn < maxCallers; ++turn) {
    Caller caller{listener.accept(), Clock::now() + patience};
    if (!caller.socket)
      break;
    if (isOtherUser(caller.socket) || hear(caller, admitted))
      continue;
    if (callers.size() == maxCallers) {
      callers.front().socket.resetOnClose();
      callers.erase(callers.begin());
    }
    callers.push_back(std::move(caller));
  }
  return admitted;
}

} // namespace mc2::runtime
