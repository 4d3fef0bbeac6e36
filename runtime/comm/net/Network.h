// The thread that serves a communicator's links to other hosts, and mends them.
// docs/guide/hosts.md describes the protocol, and test/runtime/restart.pml
// models it.
#ifndef MC2_RUNTIME_COMM_NET_NETWORK_H
#define MC2_RUNTIME_COMM_NET_NETWORK_H

#include "runtime/comm/net/ControlLinks.h"
#include "runtime/comm/net/DataLinks.h"
#include "runtime/comm/net/Gate.h"

#include <thread>

namespace mc2::runtime {

class Network final : private ControlLinks::Client {
public:
  /// Linking up is epoch 0; `gate().enter()` waits for it.
  Network(Peers &peers, Socket listener, Settings settings);
  /// Lingers until the peers know that this rank has returned from its calls,
  /// or until the calling thread is interrupted.
  ~Network();

  Gate &gate() { return crossing; }
  int64_t linkFailures() const { return failureCount; }
  int64_t retries() const { return retryCount; }

private:
  /// An epoch goes through these in order.
  enum class Phase {
    /// Until all ranks have paused, and can be reached.
    Gathering,
    /// Until the data links are up.
    Linking,
    /// Until all ranks have said how far they came.
    Agreeing,
    Running,
  };
  struct Fault {
    int rank = 0, otherRank = 0;
    std::string description;
  };
  /// What is known of a rank on another host.
  struct Remote {
    std::optional<uint64_t> epoch;
    std::optional<std::pair<uint64_t, Address>> offer;
    /// Bad news counts a moment later: the control link may explain a data
    /// link's end, and the data link may still hold what came before a
    /// departure.
    std::optional<Clock::time_point> newsTime;
    std::optional<std::string> dataLoss;
    Departure departure = Departure::None;
  };

  void run();
  void iterate();
  bool moveData();
  void weighNews();
  bool isDone() const;

  void onNewLink(int peer) override;
  void onNote(int peer, const Note &note, std::string_view text) override;
  void onClosed(int peer) override;
  void onBroken(int peer, std::string_view why) override;
  void onDataLinkLost(int peer, std::string_view why);
  void onPause(int peer, const Note &note, std::string_view text);
  void noteDeparture(int peer, Departure departure);
  void tellState(int peer);
  void tellAll();

  Fault faultWith(int peer, std::string_view why) const;
  bool mayRetry(const Fault &fault);
  void beginEpoch(uint64_t number, const Fault &fault,
                  Clock::duration longestHold = Clock::duration::max());
  void giveUp(const Fault &fault, std::string_view reason);
  void fail(const Error &error);
  void advanceEpoch();
  std::optional<int> gather();
  std::optional<int> link();
  std::optional<int> agree();
  std::optional<Fault> findObstacle() const;
  void allowTimeToConnect();
  bool hasOffer(int peer) const;

  Peers &peers;
  Settings settings;
  Gate crossing;
  ControlLinks control;
  DataLinks data;
  std::map<int, Remote> remotes;

  Epoch epoch;
  Phase phase = Phase::Gathering;
  Fault cause;
  Clock::time_point holdEnd, nextInspection;
  /// For links to come up.
  Clock::time_point deadline;
  Address ownOffer;
  /// When the peers were first told of a failure.
  std::optional<Clock::time_point> failureTime;
  /// Set once the peers have been told that this rank is leaving.
  std::optional<Clock::time_point> lingerEnd;
  PollSet polled;
  std::vector<Gate::Outgoing> updates;

  std::atomic<bool> isLeaving = false, isAbandoned = false, hasEnded = false;
  Doorbell ended{};
  std::atomic<int64_t> failureCount = 0, retryCount = 0;
  std::thread thread;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_NETWORK_H
