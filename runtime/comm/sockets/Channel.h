// Small messages on a stream socket. Between hosts they travel over TLS.
#ifndef MC2_RUNTIME_COMM_SOCKETS_CHANNEL_H
#define MC2_RUNTIME_COMM_SOCKETS_CHANNEL_H

#include "runtime/comm/sockets/Address.h"
#include "runtime/comm/sockets/Socket.h"
#include "runtime/comm/sockets/Tls.h"

namespace mc2::runtime {

/// Only `await` blocks.
class Channel {
public:
  static constexpr size_t maxMessageBytes = 256 << 10;

  /// On a local socket, for which the kernel vouches.
  explicit Channel(Socket socket) : stream(std::move(socket)) {}
  /// On a TCP connection that was accepted. The caller must have `key`.
  Channel(Socket socket, const Token &key);
  /// Dials the Doorman that has `key`.
  Channel(const Address &address, const Token &key);

  const Socket &socket() const { return stream; }
  void watch(PollSet &set) const;

  void send(std::string_view message);
  /// Sends what it can, and returns whether nothing is left to send.
  bool flush();
  /// Sends what it can, and returns the next message if that has arrived.
  std::optional<std::string> receive();
  /// The same, but waits until it has ended or `deadline` has passed.
  std::optional<std::string> await(Clock::time_point deadline);
  /// Takes the handshake a step further, and returns `isTrusted`.
  bool shakeHands();

  /// Whether the other host has yet to take the call.
  bool isDialling() const { return diallingKey.has_value(); }
  /// Whether the other end is known to have the key.
  bool isTrusted() const {
    return !isDialling() && (!tls || tls->isEstablished());
  }
  /// Whether the other end has sent anything.
  bool hasHeard() const { return isHeard; }
  /// Whether no more will arrive. Known once `receive` has returned nothing.
  bool hasEnded() const { return isDrained; }
  /// The errno that ended it; 0 if the other end was closed. It is EBADMSG if
  /// bytes were changed, or if the keys differ.
  int error() const { return failure; }

private:
  bool finishDialling();
  bool fill();

  Socket stream;
  std::optional<Token> diallingKey;
  std::unique_ptr<Tls> tls;
  /// Both are plaintext.
  std::string incoming, outgoing;
  bool isHeard = false, isDrained = false;
  int failure = 0;
};

/// Lets in the callers that may come in, and drops all others. Nobody can hold
/// it up.
class Doorman {
public:
  /// On a local socket, for this user's processes.
  explicit Doorman(Socket listener) : listener(std::move(listener)) {}
  /// On a TCP port, for those who have the key. It asks for the key only once
  /// somebody calls, and drops that caller if there is none.
  Doorman(Socket listener, std::function<std::optional<Token>()> findKey)
      : listener(std::move(listener)), findKey(std::move(findKey)) {}

  void watch(PollSet &set) const;
  /// Whether some are in the middle of their handshake.
  bool hasCallers() const { return !callers.empty(); }
  /// Whether `admit` has anything to do.
  bool isReady(const PollSet &set) const {
    return hasCallers() || set.isReady(listener.get());
  }
  /// A message may have come with the handshake, and polling will not show it.
  std::vector<Channel> admit();
  /// Whether it has dropped a caller with another key.
  bool hasSeenOtherKey() const { return sawOtherKey; }

private:
  struct Caller {
    Channel channel;
    Clock::time_point deadline;
  };
  /// Returns whether it has been let in or dropped.
  bool hear(Caller &caller, std::vector<Channel> &admitted);

  Socket listener;
  std::function<std::optional<Token>()> findKey;
  std::optional<Token> key;
  std::vector<Caller> callers;
  bool sawOtherKey = false;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_SOCKETS_CHANNEL_H
