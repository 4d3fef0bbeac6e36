#include "runtime/comm/LocalSocket.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <thread>
#include <unistd.h>

namespace mc2::runtime {

namespace {

constexpr size_t maxDescriptors = 253; // The kernel's SCM_MAX_FD.
constexpr size_t maxTextBytes = 4096;

struct Address {
  explicit Address(const std::string &name) {
    std::string path = fmt::format("mc2/{}/{}", geteuid(), name);
    size_t room = sizeof address.sun_path - 1;
    if (path.size() > room)
      path =
          fmt::format("mc2/{}/{:x}", geteuid(), std::hash<std::string>()(name));
    path.copy(&address.sun_path[1], room); // A leading zero means abstract.
    length = offsetof(sockaddr_un, sun_path) + 1 + path.size();
  }
  const sockaddr *get() const {
    return reinterpret_cast<const sockaddr *>(&address);
  }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length;
};

/// A message header with the storage that it points to.
struct Envelope {
  Envelope(const char *text, size_t bytes)
      : payload{const_cast<char *>(text), bytes} {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec payload;
  alignas(cmsghdr)
      std::array<char, CMSG_SPACE(maxDescriptors * sizeof(int))> control{};
  msghdr header{};
};

} // namespace

static FileDescriptor newSocket() {
  FileDescriptor socket(
      ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket)
    failWithErrno("create a socket");
  return socket;
}

static bool isSameUser(const FileDescriptor &socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) ==
             0 &&
         peer.uid == geteuid();
}

FileDescriptor listenLocal(const std::string &name) {
  FileDescriptor socket = newSocket();
  Address address(name);
  if (bind(socket.get(), address.get(), address.length) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0)
    failWithErrno(fmt::format("be rank 0 of job '{}'", name));
  return socket;
}

FileDescriptor acceptLocal(const FileDescriptor &listener) {
  FileDescriptor socket(
      accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
    failWithErrno("accept a rank");
  if (!socket || !isSameUser(socket))
    return {};
  return socket;
}

FileDescriptor connectLocal(const std::string &name,
                            Clock::time_point deadline) {
  Address address(name);
  FileDescriptor socket = newSocket();
  std::chrono::microseconds pause(100);
  while (connect(socket.get(), address.get(), address.length) != 0) {
    if (errno != ECONNREFUSED && errno != EAGAIN)
      failWithErrno(fmt::format("connect to job '{}'", name));
    if (Clock::now() >= deadline)
      return {};
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, std::chrono::microseconds(20'000));
  }
  if (!isSameUser(socket))
    fail(MC2_SYSTEM_ERROR, "another user holds the name of job '{}'", name);
  return socket;
}

bool sendMessage(const FileDescriptor &socket, std::string_view text,
                 std::span<const int> descriptors) {
  text = text.substr(0, maxTextBytes);
  Envelope envelope(text.data(), text.size());
  size_t bytes = descriptors.size_bytes();
  if (bytes != 0) {
    cmsghdr *control = CMSG_FIRSTHDR(&envelope.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(bytes);
    std::memcpy(CMSG_DATA(control), descriptors.data(), bytes);
  }
  envelope.header.msg_controllen = bytes != 0 ? CMSG_SPACE(bytes) : 0;
  if (sendmsg(socket.get(), &envelope.header, MSG_NOSIGNAL) >= 0)
    return true;
  if (errno != EPIPE && errno != ECONNRESET)
    failWithErrno("send to a rank");
  return false;
}

std::optional<Message> receiveMessage(const FileDescriptor &socket) {
  Message message{std::string(maxTextBytes, '\0'), {}};
  Envelope envelope(message.text.data(), message.text.size());
  ssize_t bytes = recvmsg(socket.get(), &envelope.header, MSG_CMSG_CLOEXEC);
  if (bytes <= 0)
    return std::nullopt;
  message.text.resize(bytes);
  if (cmsghdr *control = CMSG_FIRSTHDR(&envelope.header)) {
    std::vector<int> received((control->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(received.data(), CMSG_DATA(control),
                received.size() * sizeof(int));
    for (int fd : received)
      message.descriptors.emplace_back(fd);
  }
  if (envelope.header.msg_flags & MSG_CTRUNC)
    fail(MC2_SYSTEM_ERROR, "cannot receive descriptors: too many open files");
  return message;
}

std::optional<size_t> awaitReadable(std::span<const int> descriptors,
                                    Clock::time_point deadline) {
  std::vector<pollfd> watched;
  for (int fd : descriptors)
    watched.push_back({fd, POLLIN, 0});
  do {
    auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    int limit = static_cast<int>(std::clamp<int64_t>(left.count(), 0, 1000));
    if (poll(watched.data(), watched.size(), limit) < 0 && errno != EINTR)
      failWithErrno("wait for a rank");
    for (size_t index = 0; index < watched.size(); ++index)
      if (watched[index].revents)
        return index;
  } while (Clock::now() < deadline);
  return std::nullopt;
}

} // namespace mc2::runtime
