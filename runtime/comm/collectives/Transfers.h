// Sends and receives between pairs of ranks.
#ifndef MC2_RUNTIME_COMM_COLLECTIVES_TRANSFERS_H
#define MC2_RUNTIME_COMM_COLLECTIVES_TRANSFERS_H

#include "runtime/comm/Communicator.h"

namespace mc2::runtime {

/// See mc2_send_receive.
void sendAndReceive(Communicator &comm, std::span<const mc2_message> sends,
                    std::span<const mc2_message> receives,
                    std::optional<Waiter::Limit> limit = std::nullopt);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_COLLECTIVES_TRANSFERS_H
