// Keeps a job's name taken for as long as the job lives. Without that, two jobs
// that look alike could swap ranks and both succeed.
#ifndef MC2_RUNTIME_COMM_STARTUP_NAMEHOLD_H
#define MC2_RUNTIME_COMM_STARTUP_NAMEHOLD_H

#include "runtime/comm/ranks/Peers.h"
#include "runtime/comm/sockets/Channel.h"

#include <memory>

namespace mc2::runtime {

/// Rank 0 has one for each communicator whose name is not random. A thread
/// answers those who claim a rank under that name. It lets the job's own
/// processes pass, which may make more communicators, and everyone once the job
/// has lost a rank. It turns away all others, and logs a warning.
class NameHold {
public:
  /// `remoteDoor` takes the claims of other hosts, if the job has any.
  NameHold(const Token &name, std::string jobName, std::vector<RankInfo> infos,
           const std::function<std::optional<Doorman>()> &remoteDoor);
  NameHold(const NameHold &) = delete;
  ~NameHold();

  /// From now on the job lives only while `peers` do. They must outlive this.
  void follow(const Peers &peers);

  /// Asks the holder of `name` on this host, if there is one, about `info`.
  /// Returns why it must stay out, if it must.
  static std::optional<Error> ask(const Token &name, const RankInfo &info,
                                  Clock::time_point deadline);

  /// What shows that this process is, or was forked from, a member of the job
  /// called `name`. It is random until `setMembership`.
  static Token membership(const Token &name);
  static void setMembership(const Token &name, const Token &shared);

private:
  class Holder;
  std::shared_ptr<Holder> holder;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_STARTUP_NAMEHOLD_H
