// Messages and descriptors between one user's processes on one host. Names are
// abstract, so that nothing outlives a killed job.
#ifndef MC2_RUNTIME_COMM_LOCALSOCKET_H
#define MC2_RUNTIME_COMM_LOCALSOCKET_H

#include "runtime/support/Handles.h"
#include "runtime/support/Waiting.h"

#include <span>
#include <string>
#include <vector>

namespace mc2::runtime {

struct Message {
  std::string text;
  std::vector<FileDescriptor> descriptors;
};

FileDescriptor listenLocal(const std::string &name);

/// Empty if the caller has gone, or is another user.
FileDescriptor acceptLocal(const FileDescriptor &listener);

/// Empty if nobody listens by `deadline`.
FileDescriptor connectLocal(const std::string &name,
                            Clock::time_point deadline);

/// Returns whether the peer was there to take it.
bool sendMessage(const FileDescriptor &socket, std::string_view text,
                 std::span<const int> descriptors = {});

/// Takes a message that is waiting. Empty if the peer has gone.
std::optional<Message> receiveMessage(const FileDescriptor &socket);

/// The index of a descriptor that is readable or closed, unless none is by
/// `deadline`. Negative descriptors are skipped.
std::optional<size_t> awaitReadable(std::span<const int> descriptors,
                                    Clock::time_point deadline);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_LOCALSOCKET_H
