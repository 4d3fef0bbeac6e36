// PyTorch in a process of its own: its OpenMP is not that of the other peers.
#ifndef MC2_TOOLS_MC2_BENCH_PYTORCH_H
#define MC2_TOOLS_MC2_BENCH_PYTORCH_H

#include "runtime/support/Handles.h"

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace mc2::bench {

class PyTorch {
public:
  /// Starts one of this folder's scripts, which first prints the version.
  explicit PyTorch(const std::string &script);
  ~PyTorch();
  PyTorch(const PyTorch &) = delete;
  PyTorch &operator=(const PyTorch &) = delete;

  const std::string &version() const { return versionText; }
  /// The script says what it takes, and what it answers.
  nlohmann::json ask(const nlohmann::json &request);

private:
  std::string readLine();

  runtime::FileDescriptor channel;
  int process = 0;
  std::string versionText;
};

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_PYTORCH_H
