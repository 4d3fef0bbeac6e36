// Small messages on a stream socket. Nothing here blocks.
#ifndef MC2_RUNTIME_SOCKETS_CHANNEL_H
#define MC2_RUNTIME_SOCKETS_CHANNEL_H

#include "runtime/sockets/Address.h"
#include "runtime/sockets/Socket.h"
#include "runtime/support/Token.h"

namespace mc2::runtime {

class Channel {
public:
  static constexpr size_t maxMessageBytes = 256 << 10;

  /// One that a Doorman has admitted.
  explicit Channel(Socket socket) : stream(std::move(socket)) {}
  /// These present `token` to the Doorman at the other end.
  Channel(Socket socket, const Token &token);
  Channel(const Address &address, const Token &token);

  const Socket &socket() const { return stream; }
  void watch(PollSet &set) const;

  void send(std::string_view message);
  /// Sends what it can, and returns whether nothing is left to send.
  bool flush();
  /// Sends what it can, and returns the next message if that has arrived.
  std::optional<std::string> receive();

  /// Whether no more will arrive. Known once `receive` has returned nothing.
  bool hasEnded() const { return isDrained; }
  /// The errno that ended it; 0 if the other end was closed.
  int error() const { return failure; }

private:
  bool fill();

  Socket stream;
  std::string incoming, outgoing;
  bool isDrained = false;
  int failure = 0;
};

/// Lets in the callers that present a token, and drops all others, of whom it
/// reads no more than a token's length.
class Doorman {
public:
  Doorman(Socket listener, const Token &token)
      : listener(std::move(listener)), token(token) {}

  void watch(PollSet &set) const;
  /// Whether `admit` has anything to do.
  bool isReady(const PollSet &set) const {
    return !callers.empty() || set.isReady(listener.get());
  }
  std::vector<Channel> admit();

private:
  struct Caller {
    Socket socket;
    Clock::time_point deadline;
    Token shown{};
    size_t bytes = 0;
  };
  /// Returns whether it has been let in or dropped.
  bool hear(Caller &caller, std::vector<Channel> &admitted) const;

  Socket listener;
  Token token;
  std::vector<Caller> callers;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SOCKETS_CHANNEL_H
