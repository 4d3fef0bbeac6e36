// The memory that the ranks of one host share.
#ifndef MC2_RUNTIME_COMM_RANKS_SHAREDMEMORY_H
#define MC2_RUNTIME_COMM_RANKS_SHAREDMEMORY_H

#include "runtime/support/Handles.h"

#include <memory>
#include <vector>

namespace mc2::runtime {

/// Zeroed memory with no name, which goes when its last user does. It
/// counts as a file for `ulimit -f`, and so may come in several pieces.
std::vector<FileDescriptor> createSharedMemory(int64_t bytes);

/// Ranks in one process get the same mapping, which saves page tables and lets
/// ThreadSanitizer see them meet. Forked children do not get it.
std::shared_ptr<Mapping> mapSharedMemory(std::span<const FileDescriptor> pieces,
                                         int64_t bytes);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_RANKS_SHAREDMEMORY_H
