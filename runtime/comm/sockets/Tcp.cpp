#include "runtime/comm/sockets/Tcp.h"

#include <netinet/tcp.h>

namespace mc2::runtime {

std::vector<int> portsFrom(std::optional<int> base, uint64_t first) {
  if (!base)
    return {0};
  int count = std::min(32, UINT16_MAX + 1 - *base);
  std::vector<int> ports(count);
  for (int &port : ports)
    port = *base + static_cast<int>(first++ % count);
  return ports;
}

static void setOption(const Socket &socket, int level, int option, int value) {
  if (setsockopt(socket.get(), level, option, &value, sizeof value) != 0)
    failWithErrno(fmt::format("set option {} of a socket", option));
}

static Socket openTcp(const Address &address) {
  Socket socket = Socket::open(address.family());
  setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1); // Accepted ones inherit it.
  return socket;
}

Socket listenTcp(const Address &address, std::span<const int> ports,
                 bool isShared) {
  for (int port : ports) {
    Socket socket = openTcp(address);
    // The last job's connections may still be in TIME_WAIT.
    setOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (isShared)
      setOption(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    Address own = address.withPort(port);
    if (bind(socket.get(), own.get(), own.length()) == 0 &&
        listen(socket.get(), SOMAXCONN) == 0)
      return socket;
    if (errno != EADDRINUSE)
      failWithErrno(fmt::format("listen on {}", own.describe()));
  }
  return {};
}

Address boundAddress(const Socket &socket) {
  sockaddr_in6 storage{};
  auto *address = reinterpret_cast<sockaddr *>(&storage);
  socklen_t length = sizeof storage;
  if (getsockname(socket.get(), address, &length) != 0)
    failWithErrno("read the address of a socket");
  return Address(address);
}

Socket dialTcp(const Address &address, int &error) {
  Socket socket = openTcp(address);
  bool hasBegun = connect(socket.get(), address.get(), address.length()) == 0 ||
                  errno == EINPROGRESS;
  error = hasBegun ? 0 : errno;
  // Dialling a local port on which nobody listens can connect to itself.
  if (hasBegun && boundAddress(socket).describe() == address.describe()) {
    socket.resetOnClose();
    error = ECONNREFUSED;
  }
  return error == 0 ? std::move(socket) : Socket();
}

void keepProbing(const Socket &socket, std::chrono::seconds patience) {
  setOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  setOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  setOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  setOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT,
            static_cast<int>(patience.count()) * 2000);
}

std::chrono::milliseconds silenceOf(const Socket &socket) {
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return std::chrono::milliseconds(info.tcpi_last_ack_recv);
}

} // namespace mc2::runtime
