// Listening for other hosts, and dialling them.
#ifndef MC2_RUNTIME_COMM_SOCKETS_TCP_H
#define MC2_RUNTIME_COMM_SOCKETS_TCP_H

#include "runtime/comm/sockets/Address.h"
#include "runtime/comm/sockets/Socket.h"

namespace mc2::runtime {

/// The ports that HCCL_IF_BASE_PORT = `base` reserves, in order, going round
/// from number `first`. Without a base, just 0, which means any port.
std::vector<int> portsFrom(std::optional<int> base, uint64_t first = 0);

/// On the first of `ports` that is free; empty if none is. This user's shared
/// listeners can have one port, and each call then reaches any one of them.
Socket listenTcp(const Address &address, std::span<const int> ports,
                 bool isShared = false);
Address boundAddress(const Socket &socket);

/// Starts to connect. `error` gets the errno if that fails at once.
Socket dialTcp(const Address &address, int &error);

/// Probes the other host each second, for longer than `patience`. Its kernel
/// answers even for a stopped process, which a heartbeat from a thread would
/// not.
void keepProbing(const Socket &socket, std::chrono::seconds patience);
/// Since the other host last acknowledged anything.
std::chrono::milliseconds silenceOf(const Socket &socket);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_SOCKETS_TCP_H
