// Where the calling thread and the network's thread meet.
#ifndef MC2_RUNTIME_COMM_NET_GATE_H
#define MC2_RUNTIME_COMM_NET_GATE_H

#include "runtime/comm/net/Updates.h"
#include "runtime/comm/ranks/Peers.h"

#include <condition_variable>

namespace mc2::runtime {

/// Thrown by a wait when traffic has been paused for a retry.
struct Interrupted : std::exception {};

class Gate {
public:
  explicit Gate(Peers &peers);

  bool isPaused() const { return paused; }
  /// Ends the network thread's sleep.
  void wake() const;

  // For the calling thread. A wait here ends when the network has resumed or
  // failed, and its own deadlines see to one of the two.

  /// Begins a call, once traffic flows.
  Epoch enter();
  /// Stops the interrupted collective call `number` until the ranks agree.
  /// Returns the epoch in which it must run again, unless it stands.
  std::optional<Epoch> awaitVerdict(uint64_t number);
  /// Ends a call that has succeeded, or failed for good.
  void leave();
  /// Whether any rank has returned from call `number`, as far as is known.
  bool hasAnyReturned(uint64_t number) const;

  /// Is sent after the next `wake`, or lost in a pause.
  void send(int peer, const Update &update);
  bool isFlushed() const { return flushed; }
  /// Why traffic last paused.
  std::string cause();
  /// Has the mirrors' `awaited` and `lastPoll` brought up to date.
  void askWhoWaits();

  // For the network's thread.

  int wakeDescriptor() const { return wakeups.get(); }
  void clearWakeups() const;
  struct Outgoing {
    int peer;
    Update update;
  };
  /// Replaces the contents of `taken`.
  void takeUpdates(std::vector<Outgoing> &taken);
  /// All that was taken has left.
  void noteFlushed();
  bool takeQuestion() { return hasQuestion.exchange(false); }

  void pause(std::string cause);
  /// Whether the calling thread has stopped touching slots and outputs.
  bool isQuiet();
  /// All ranks have the whole output of calls up to `finishedCalls`.
  void resume(Epoch epoch, uint64_t finishedCalls);
  /// Retries count from here: no call has been held up since before it.
  Epoch lastSoundEpoch();

private:
  template <typename Ready>
  void sleepUntil(std::unique_lock<std::mutex> &lock, Ready ready);

  Peers &peers;
  FileDescriptor wakeups;
  std::atomic<bool> paused = true, flushed = true, hasQuestion = false;

  std::mutex mutex;
  std::condition_variable resumed;
  enum { Outside, Inside, Parked } caller = Outside;
  Epoch current, sound;
  uint64_t finishedByAll = 0;
  std::string pauseCause;
  std::vector<Outgoing> queue;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_GATE_H
