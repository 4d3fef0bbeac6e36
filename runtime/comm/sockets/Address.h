// IP addresses, and the choice of this host's.
#ifndef MC2_RUNTIME_COMM_SOCKETS_ADDRESS_H
#define MC2_RUNTIME_COMM_SOCKETS_ADDRESS_H

#include "runtime/settings/Settings.h"

#include <netinet/in.h>

namespace mc2::runtime {

/// IPv4 or IPv6, with a port. Plain data, which can travel as bytes.
class Address {
public:
  Address() = default;
  explicit Address(const sockaddr *address);
  /// A name or a literal. Empty if it is unknown.
  static std::optional<Address> resolve(const std::string &host,
                                        bool literalOnly = false);
  static Address loopback();

  int family() const { return v6.sin6_family; }
  const sockaddr *get() const {
    return reinterpret_cast<const sockaddr *>(&v6);
  }
  socklen_t length() const {
    return family() == AF_INET ? sizeof(sockaddr_in) : sizeof v6;
  }
  int port() const { return ntohs(v6.sin6_port); }
  Address withPort(int port) const;

  bool isLoopback() const;
  /// Whether it belongs to this host.
  bool isLocal() const;
  /// This host's end of a connection to it.
  std::optional<Address> sourceOfRoute() const;

  std::string host() const;
  /// With the port.
  std::string describe() const;

private:
  /// A sockaddr_in fits, and has its family and port in the same places.
  sockaddr_in6 v6{};
};

/// What HCCL_IF_IP or HCCL_SOCKET_IFNAME choose, if either is set.
std::optional<Address> configuredAddress(const Settings &settings);

/// Of ordinary interfaces the first by name; then docker's; then loopback.
Address defaultAddress();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_SOCKETS_ADDRESS_H
