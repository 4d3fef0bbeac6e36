// Scratch memory that is kept from call to call.
#ifndef MC2_RUNTIME_KERNEL_WORKSPACE_H
#define MC2_RUNTIME_KERNEL_WORKSPACE_H

#include "runtime/device/Device.h"

#include <algorithm>
#include <vector>

namespace mc2::runtime {

/// A stack of blocks. Each grows to the largest size that was asked of it, so
/// repeated calls allocate nothing.
class Workspace {
public:
  std::byte *push(int64_t bytes) {
    if (used == blocks.size())
      blocks.emplace_back();
    DeviceMemory &block = blocks[used];
    if (block.size() < bytes || !block.data()) {
      block = {};
      block = cpuDevice().allocate(std::max<int64_t>(bytes, 4096),
                                   MemoryUse::Resident);
    }
    ++used;
    return block.data();
  }
  void pop() { --used; }
  size_t depth() const { return used; }
  void popTo(size_t depth) { used = depth; }

  int64_t reservedBytes() const {
    int64_t bytes = 0;
    for (const DeviceMemory &block : blocks)
      bytes += block.size();
    return bytes;
  }

private:
  std::vector<DeviceMemory> blocks;
  size_t used = 0;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_WORKSPACE_H
