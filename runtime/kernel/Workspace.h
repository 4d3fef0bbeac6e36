// Scratch memory that is kept from call to call.
#ifndef MC2_RUNTIME_KERNEL_WORKSPACE_H
#define MC2_RUNTIME_KERNEL_WORKSPACE_H

#include "runtime/device/Device.h"

#include <algorithm>
#include <vector>

namespace mc2::runtime {

/// A stack of blocks. Each grows to the largest size that was asked of it, so
/// repeated calls of a moderate size allocate nothing.
class Workspace {
public:
  /// Spans a call. Then the largest blocks go back to the system, until the
  /// rest is little enough for an idle thread to hold.
  class Scope {
  public:
    explicit Scope(Workspace &workspace) : workspace(workspace) {}
    ~Scope() {
      constexpr int64_t keptBytes = 64 << 20;
      workspace.used = 0;
      while (workspace.reservedBytes() > keptBytes)
        *std::ranges::max_element(workspace.blocks, {},
                                  &DeviceMemory::size) = {};
    }

  private:
    Workspace &workspace;
  };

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
