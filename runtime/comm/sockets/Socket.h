// Non-blocking sockets, and waiting for descriptors.
#ifndef MC2_RUNTIME_COMM_SOCKETS_SOCKET_H
#define MC2_RUNTIME_COMM_SOCKETS_SOCKET_H

#include "runtime/support/Handles.h"
#include "runtime/support/Waiting.h"

#include <poll.h>
#include <span>
#include <vector>

namespace mc2::runtime {

/// Forked children close it, so that its other end sees this process die.
class Socket {
public:
  /// A stream socket.
  static Socket open(int family);

  Socket() = default;
  Socket(Socket &&) = default;
  Socket &operator=(Socket &&) = default;
  ~Socket();

  int get() const { return descriptor.get(); }
  explicit operator bool() const { return get() >= 0; }

  /// Empty if nobody is waiting.
  Socket accept() const;
  /// Makes closing it a reset, which peers never take for the end of a process.
  void resetOnClose() const;

private:
  explicit Socket(int fd);

  FileDescriptor descriptor;
};

class PollSet {
public:
  void clear() { watched.clear(); }
  /// A negative descriptor is skipped.
  void add(int fd, short events = POLLIN) {
    watched.push_back({fd, events, 0});
  }
  /// May return early with nothing ready.
  void wait(Clock::time_point deadline);
  bool isReady(int fd) const;

private:
  std::vector<pollfd> watched;
};

/// The index of a descriptor that is readable or closed, unless none is by
/// `deadline`. Negative descriptors are skipped.
std::optional<size_t> awaitReadable(std::span<const int> descriptors,
                                    Clock::time_point deadline);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_SOCKETS_SOCKET_H
