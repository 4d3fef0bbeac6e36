#include "runtime/comm/sockets/LocalSocket.h"

#include "runtime/support/Error.h"

#include <cstring>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace mc2::runtime {

namespace {

constexpr size_t maxDescriptors = 253; // The kernel's SCM_MAX_FD.

struct LocalAddress {
  explicit LocalAddress(const Token &name) {
    std::string path = fmt::format("mc2/{}/{}", geteuid(), name.hex());
    path.copy(&address.sun_path[1], path.size()); // A leading zero: abstract.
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
  explicit Envelope(int &label) : payload{&label, sizeof label} {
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

static ucred credentialsAtOtherEnd(int descriptor) {
  ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1)};
  socklen_t length = sizeof peer;
  getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &length);
  return peer;
}

bool isOtherUser(const Socket &socket) {
  return credentialsAtOtherEnd(socket.get()).uid != geteuid();
}

int processAtOtherEnd(int descriptor) {
  return credentialsAtOtherEnd(descriptor).pid;
}

Socket listenLocal(const Token &name) {
  Socket socket = Socket::open(AF_UNIX);
  LocalAddress address(name);
  if (bind(socket.get(), address.get(), address.length) == 0 &&
      listen(socket.get(), SOMAXCONN) == 0)
    return socket;
  if (errno != EADDRINUSE)
    failWithErrno("listen for the ranks of this host");
  return {};
}

Socket connectLocal(const Token &name) {
  Socket socket = Socket::open(AF_UNIX);
  LocalAddress address(name);
  if (connect(socket.get(), address.get(), address.length) != 0) {
    if (errno != ECONNREFUSED && errno != EAGAIN)
      failWithErrno("connect to the ranks of this host");
    return {};
  }
  if (isOtherUser(socket))
    fail(MC2_SYSTEM_ERROR, "another user holds the name of this job");
  return socket;
}

void sendParcel(const Socket &socket, int label,
                std::span<const int> descriptors) {
  Envelope envelope(label);
  size_t bytes = descriptors.size_bytes();
  cmsghdr *control = CMSG_FIRSTHDR(&envelope.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(bytes);
  std::memcpy(CMSG_DATA(control), descriptors.data(), bytes);
  envelope.header.msg_controllen = CMSG_SPACE(bytes);
  if (sendmsg(socket.get(), &envelope.header, MSG_NOSIGNAL) < 0 &&
      errno != EPIPE && errno != ECONNRESET)
    failWithErrno("pass descriptors to a rank");
}

std::optional<Parcel> receiveParcel(const Socket &socket,
                                    Clock::time_point deadline) {
  Parcel parcel{};
  Envelope envelope(parcel.label);
  if (!awaitReadable(std::array{socket.get()}, deadline) ||
      recvmsg(socket.get(), &envelope.header, MSG_CMSG_CLOEXEC) !=
          sizeof parcel.label)
    return std::nullopt;
  if (cmsghdr *control = CMSG_FIRSTHDR(&envelope.header)) {
    std::vector<int> received((control->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(received.data(), CMSG_DATA(control),
                received.size() * sizeof(int));
    for (int fd : received)
      parcel.descriptors.emplace_back(fd);
  }
  if (envelope.header.msg_flags & MSG_CTRUNC)
    fail(MC2_SYSTEM_ERROR, "cannot receive descriptors: too many open files");
  return parcel;
}

} // namespace mc2::runtime
