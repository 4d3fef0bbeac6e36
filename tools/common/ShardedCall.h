// Runs an op on whole tensors: shards them, and puts the results together.
#ifndef MC2_TOOLS_COMMON_SHARDEDCALL_H
#define MC2_TOOLS_COMMON_SHARDEDCALL_H

#include "runtime/kernel/Call.h"
#include "tools/common/ResultFiles.h"
#include "tools/common/Sharding.h"

#include <map>

namespace mc2::harness {

struct CallRequest {
  std::string op;
  std::map<std::string, Tensor> arguments;
  /// The optional results to compute as well.
  std::vector<std::string> optionalResults;
  /// For an op whose arguments leave it open.
  std::optional<mc2_dtype> resultType;
  int ranks = 1;
  /// See Sharding.
  Shape split;
  runtime::CallOptions options;
  int repeat = 1;
};

class ShardedCall {
public:
  /// Checks all that can be checked before any rank starts. An argument with
  /// more dimensions than the op takes has its leading ones merged, and results
  /// get them back. In place of a first matrix, a vector is one row.
  ShardedCall(const runtime::Library &library, CallRequest request);

  /// Starts the ranks as processes.
  void run();
  /// Does one rank's part. The outcome is on rank 0.
  void runRank(runtime::Communicator &comm);

  const std::vector<NamedTensor> &results() const { return wholeResults; }
  /// The median time of a call.
  double seconds() const { return timing.get(0); }

private:
  Sharding bindArguments();
  void mergeLeadingDimensions(const runtime::Parameter &parameter,
                              Tensor &tensor);
  bool countsRows(int dimension) const;
  void allocateResults();
  bool mustBeEqual(size_t result) const;
  bool isWanted(const runtime::Parameter &parameter) const;
  std::optional<Tensor> localTensor(const runtime::Parameter &parameter,
                                    int rank) const;
  Tensor firstRowOf(int rank) const;
  /// Returns this rank's results.
  std::vector<Tensor> compute(runtime::Communicator &comm);
  void collect(runtime::Communicator &comm, const runtime::Parameter &parameter,
               const Tensor &local, Tensor whole) const;

  const runtime::Library &library;
  CallRequest request;
  const runtime::Kernel &kernel;
  /// The merged dimensions, and the argument that had them first.
  Shape leading;
  const runtime::Parameter *leadingOwner = nullptr;
  Sharding sharding;
  std::vector<NamedTensor> wholeResults;
  /// What each of those is in the kernel.
  std::vector<const runtime::Parameter *> resultParameters;
  Tensor timing{MC2_F32, {1}, Tensor::Memory::SharedWithChildren};
};

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_SHARDEDCALL_H
