#include "test/cuda/driver/machine/AsyncAccesses.h"

#include "test/cuda/driver/Fault.h"

namespace standin {

AsyncAccesses::AsyncAccesses(uint64_t sharedBytes, unsigned warps)
    : warps(warps), copies(sharedBytes / chunkBytes + 1),
      wgmmas(copies.size() * warps) {}

void AsyncAccesses::check(Access kind, uint64_t address,
                          const Clock &known) const {
  uint64_t chunk = address / chunkBytes;
  if (kind != Access::Read)
    for (unsigned warp = 0; warp < warps; ++warp)
      if (wgmmas[chunk * warps + warp] > known.wgmmas[warp])
        fail(Result::LaunchFailed, "the write races with a wgmma of warp {}",
             warp);
  if (const Copy &copy = copies[chunk];
      copy.phases > known.phases[copy.mbarrier])
    fail(Result::LaunchFailed, "the {} races with the copy at line {}",
         kind == Access::Read ? "read" : "write", copy.line);
}

} // namespace standin
