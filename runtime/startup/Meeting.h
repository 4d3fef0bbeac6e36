// The handshake of ranks that have no other way to reach each other. One of
// those at the job's root, whichever comes first, is the host for all.
#ifndef MC2_RUNTIME_STARTUP_MEETING_H
#define MC2_RUNTIME_STARTUP_MEETING_H

#include "runtime/ranks/Card.h"
#include "runtime/sockets/Channel.h"
#include "runtime/startup/Job.h"

namespace mc2::runtime {

/// The address of the job's root, if it has one and its name is known.
std::optional<Address> findRoot(const Job &job, const Settings &settings);

class Meeting {
public:
  Meeting(const Job &job, const Settings &settings);

  /// Returns all ranks' cards, in order. Every rank calls it equally often.
  std::vector<Card> gather(Card own);

private:
  bool isAtRoot() const;
  void findHost(const Card &own);
  bool tryLocally(const Card &own);
  bool tryRoot(const Card &own, std::vector<Channel> &calls);
  bool takeWelcome(Channel &channel);
  std::vector<Card> visit();

  std::vector<Card> host(const Card &own);
  void listenForOtherHosts();
  void admit();
  void hearArrivals();
  void hearMembers();
  void note(const Card &card);
  void refuse(const Error &error);
  void answer(const std::string &message);
  Error timeoutError() const;

  const Job &job;
  const Settings &settings;
  Token token;
  std::vector<int> ports;
  Clock::time_point start, deadline;
  bool isFirstRound = true;

  /// A visitor's link, and the name of the rank at its other end.
  std::optional<Channel> toHost;
  std::string hostName;

  /// The host's side.
  std::optional<Doorman> localDoor, remoteDoor;
  std::vector<Channel> arrivals, refused;
  std::vector<std::optional<Channel>> members;
  std::vector<std::optional<Card>> cards;
  /// As much as is known of each rank.
  std::vector<std::string> names;
  /// Kept for a moment, so that ranks that are about to come learn of it.
  std::optional<Error> refusal;
  /// Why the root could not be reached or opened, for the timeout's message.
  std::string obstacle;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_STARTUP_MEETING_H
