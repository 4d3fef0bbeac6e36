// The handshake of ranks that have no other way to reach each other. One of
// those at the job's root, whichever comes first, is the host for all.
#ifndef MC2_RUNTIME_COMM_STARTUP_RENDEZVOUS_H
#define MC2_RUNTIME_COMM_STARTUP_RENDEZVOUS_H

#include "runtime/comm/ranks/RankInfo.h"
#include "runtime/comm/sockets/Channel.h"
#include "runtime/comm/startup/Job.h"
#include "runtime/comm/startup/NameHold.h"

namespace mc2::runtime {

/// The address of the job's root, if it has one and its name is known.
std::optional<Address> findRoot(const Job &job, const Settings &settings);

class Rendezvous {
public:
  Rendezvous(const Job &job, const Settings &settings);

  /// Returns the info of all ranks, in order. Every rank calls it equally
  /// often.
  std::vector<RankInfo> gather(RankInfo own);
  /// Null unless this is rank 0, and the job needs one.
  std::unique_ptr<NameHold> takeNameHold() { return std::move(nameHold); }

private:
  void holdName(const std::vector<RankInfo> &all);
  std::optional<Error> askNameHolder(const RankInfo &info) const;

  bool isAtRoot() const;
  std::string describeSilentHost(int pid) const;
  void findHost(const RankInfo &own);
  bool tryLocally(const RankInfo &own);
  bool tryRoot(const RankInfo &own, std::vector<Channel> &calls);
  bool takeWelcome(Channel &channel);
  std::vector<RankInfo> visit();

  std::vector<RankInfo> host(const RankInfo &own);
  Address listeningAddress() const;
  std::optional<Token> findKeyForCaller();
  void listenForOtherHosts();
  void admit();
  void hearArrivals();
  void hearMembers();
  void note(const RankInfo &info);
  void refuse(const Error &error);
  void answer(const std::string &message);
  Error timeoutError() const;

  const Job &job;
  const Settings &settings;
  /// Names the job on this host.
  Token token;
  /// Only once another host is involved.
  std::optional<Token> key;
  std::unique_ptr<NameHold> nameHold;
  std::vector<int> ports;
  Clock::time_point start, deadline;
  bool isFirstRound = true, hasWarnedOfSecret = false;

  /// A visitor's link, and the name of the rank at its other end.
  std::optional<Channel> toHost;
  std::string hostName;

  /// The host's side.
  std::optional<Doorman> localDoor, remoteDoor;
  /// Its name tells visitors the host's rank, even if the host is stopped.
  Socket rankMarker;
  std::vector<Channel> arrivals, refused;
  std::vector<std::optional<Channel>> members;
  std::vector<std::optional<RankInfo>> infos;
  /// As much as is known of each rank.
  std::vector<std::string> names;
  /// Kept for a moment, so that ranks that are about to come learn of it.
  std::optional<Error> refusal;
  /// Why the root could not be reached or opened, for the timeout's message.
  std::string obstacle;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_STARTUP_RENDEZVOUS_H
