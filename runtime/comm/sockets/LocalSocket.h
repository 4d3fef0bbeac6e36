// Sockets between one user's processes on one host. Their names are abstract,
// so that nothing outlives a killed job.
#ifndef MC2_RUNTIME_COMM_SOCKETS_LOCALSOCKET_H
#define MC2_RUNTIME_COMM_SOCKETS_LOCALSOCKET_H

#include "runtime/comm/sockets/Socket.h"
#include "runtime/support/Token.h"

namespace mc2::runtime {

/// Empty if the name is taken.
Socket listenLocal(const Token &name);

/// Empty if nobody listens. Fails if another user does.
Socket connectLocal(const Token &name);

bool isOtherUser(const Socket &socket);

/// The pid of the process that listens or has called at the other end of a
/// local socket; 0 if it is unknown.
int processAtOtherEnd(int descriptor);

struct Parcel {
  int label;
  std::vector<FileDescriptor> descriptors;
};

/// Does nothing if the peer has gone.
void sendParcel(const Socket &socket, int label,
                std::span<const int> descriptors);

/// Empty if the peer has gone, or sends nothing by `deadline`.
std::optional<Parcel> receiveParcel(const Socket &socket,
                                    Clock::time_point deadline);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_SOCKETS_LOCALSOCKET_H
