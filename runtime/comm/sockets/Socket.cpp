#include "runtime/comm/sockets/Socket.h"

#include "runtime/support/Error.h"
#include "runtime/support/Interruption.h"
#include "runtime/support/Process.h"

#include <algorithm>
#include <sys/socket.h>

namespace mc2::runtime {

static constexpr int socketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

Socket::Socket(int fd) : descriptor(fd) { closeInChildren(fd, true); }

Socket::~Socket() {
  if (!descriptor)
    return;
  auto lock = lockProcessTables();
  closeInChildren(get(), false);
  descriptor = {};
}

Socket Socket::open(int family) {
  auto lock = lockProcessTables();
  int fd = socket(family, SOCK_STREAM | socketFlags, 0);
  if (fd < 0)
    failWithErrno("create a socket");
  return Socket(fd);
}

Socket Socket::accept() const {
  auto lock = lockProcessTables();
  int fd = accept4(get(), nullptr, nullptr, socketFlags);
  // Other errors concern only the caller, which has gone.
  if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
    failWithErrno("accept a connection");
  return fd < 0 ? Socket() : Socket(fd);
}

void Socket::resetOnClose() const {
  linger none{1, 0};
  setsockopt(get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

void PollSet::wait(Clock::time_point deadline) {
  Clock::time_point now = Clock::now();
  auto left = std::chrono::ceil<std::chrono::milliseconds>(
      std::max(deadline, now) - now);
  bool asks = left.count() > 0 && isInterruptible();
  int limit = static_cast<int>(std::min<int64_t>(
      left.count(), asks ? interruptionInterval.count() : 60'000));
  if (poll(watched.data(), watched.size(), limit) < 0 && errno != EINTR)
    failWithErrno("wait for a rank");
  if (asks)
    throwIfInterrupted();
}

bool PollSet::isReady(int fd) const {
  return std::ranges::any_of(
      watched, [&](pollfd each) { return each.fd == fd && each.revents; });
}

std::optional<size_t> awaitReadable(std::span<const int> descriptors,
                                    Clock::time_point deadline) {
  PollSet set;
  for (int fd : descriptors)
    set.add(fd);
  do {
    set.wait(deadline);
    for (size_t index = 0; index < descriptors.size(); ++index)
      if (set.isReady(descriptors[index]))
        return index;
  } while (Clock::now() < deadline);
  return std::nullopt;
}

} // namespace mc2::runtime
