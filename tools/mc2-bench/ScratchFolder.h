// A temporary folder that goes away with its owner.
#ifndef MC2_TOOLS_MC2_BENCH_SCRATCHFOLDER_H
#define MC2_TOOLS_MC2_BENCH_SCRATCHFOLDER_H

#include "runtime/comm/startup/Job.h"

#include <filesystem>

namespace mc2::bench {

struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directory(path); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / runtime::uniqueJobName();
};

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_SCRATCHFOLDER_H
