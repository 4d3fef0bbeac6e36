// What stands behind an HcclComm.
#ifndef MC2_RUNTIME_COMPAT_HCCL_COMM_H
#define MC2_RUNTIME_COMPAT_HCCL_COMM_H

#include "runtime/compat/acl/Failure.h"
#include "runtime/compat/hccl/Bridge.h"

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace mc2::runtime {

template <typename Body>
HcclResult guardHccl(const char *function, Body body) noexcept {
  return static_cast<HcclResult>(
      guardWithCodes(function, HCCL_E_OOM, HCCL_E_INTERNAL, body));
}

/// Throws the calling thread's latest failure in mc2/runtime.h, with HCCL's
/// code.
void check(mc2_status status);

/// The level that HcclSetConfig asks for.
int32_t leastLevel();

/// Calls run in the order in which they were made, whatever their streams: that
/// is the order on which all ranks agree.
class Comm : public std::enable_shared_from_this<Comm> {
public:
  /// Fails if `handle` is no communicator.
  static std::shared_ptr<Comm> find(HcclComm handle);

  Comm(mc2_comm *handle, std::string name, int device)
      : handle(handle), ownAddress(handle), ownRank(mc2_comm_rank(handle)),
        ownSize(mc2_comm_size(handle)), ownDevice(device),
        ownName(std::move(name)) {}
  /// Destroys the handle, after the calls made so far.
  void close();

  int rank() const { return ownRank; }
  int size() const { return ownSize; }
  /// That of the thread that created it, or -1.
  int device() const { return ownDevice; }
  HcclComm address() const { return ownAddress; }
  /// mc2_comm_check, also while another thread closes it.
  mc2_status status();
  const std::string &name() const { return ownName; }

  using Call = std::function<mc2_status(mc2_comm *)>;
  void launch(const char *function, aclrtStream stream, Call call);
  /// `work` has all of `comms` to itself.
  static void launch(const char *function, aclrtStream stream,
                     const std::vector<std::shared_ptr<Comm>> &comms,
                     const Work &work);
  /// On the calling thread, after the calls made so far.
  mc2_status runNow(const Call &call);
  /// Fails on all ranks, once the calls made so far are done.
  void abortInTurn(const std::string &reason);

private:
  struct Task;
  void awaitTurn(uint64_t turn);
  void endTurn();

  mc2_comm *handle;
  HcclComm ownAddress;
  int ownRank, ownSize, ownDevice;
  std::string ownName;
  std::mutex mutex;
  std::condition_variable turnEnded;
  uint64_t turnsGiven = 0, turnsEnded = 0;
  /// The turn after which to abort, and why.
  std::optional<std::pair<uint64_t, std::string>> pendingAbort;
  /// This rank's first failure, which later calls get at once.
  std::optional<Failure> failure;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_HCCL_COMM_H
