#include "runtime/comm/net/Gate.h"

#include "runtime/support/Interruption.h"

#include <sys/eventfd.h>

namespace mc2::runtime {

Gate::Gate(Peers &peers)
    : peers(peers), wakeups(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wakeups)
    failWithErrno("create an eventfd");
}

void Gate::wake() const { eventfd_write(wakeups.get(), 1); }

void Gate::clearWakeups() const {
  eventfd_t count = 0;
  eventfd_read(wakeups.get(), &count);
}

template <typename Ready>
void Gate::sleepUntil(std::unique_lock<std::mutex> &lock, Ready ready) {
  // Neighbours fail and return without a word to this condition.
  while (!ready()) {
    if (peers.hasFailed() && !ready())
      peers.throwIfFailed();
    throwIfInterrupted();
    resumed.wait_for(lock, std::chrono::milliseconds(10));
  }
}

Epoch Gate::enter() {
  std::unique_lock lock(mutex);
  sleepUntil(lock, [&] { return !paused; });
  caller = Inside;
  return current;
}

bool Gate::hasAnyReturned(uint64_t number) const {
  for (int peer = 0; peer < peers.size(); ++peer)
    if (peers[peer].returnedCalls >= number)
      return true;
  return false;
}

std::optional<Epoch> Gate::awaitVerdict(uint64_t number) {
  std::unique_lock lock(mutex);
  caller = Parked;
  wake();
  // A rank returns only once all have their output.
  auto stands = [&] {
    return finishedByAll >= number || hasAnyReturned(number);
  };
  sleepUntil(lock, [&] { return !paused || stands(); });
  caller = Inside;
  return stands() ? std::nullopt : std::optional(current);
}

void Gate::leave() {
  std::scoped_lock lock(mutex);
  caller = Outside;
  sound = current;
  if (paused)
    wake();
}

void Gate::send(int peer, const Update &update) {
  std::scoped_lock lock(mutex);
  if (paused)
    return;
  queue.push_back({peer, update});
  flushed = false;
}

std::string Gate::cause() {
  std::scoped_lock lock(mutex);
  return pauseCause;
}

void Gate::askWhoWaits() {
  hasQuestion = true;
  wake();
}

void Gate::takeUpdates(std::vector<Outgoing> &taken) {
  taken.clear();
  std::scoped_lock lock(mutex);
  std::swap(taken, queue);
}

void Gate::noteFlushed() {
  std::scoped_lock lock(mutex);
  if (queue.empty() && !flushed.exchange(true))
    peers.self().bell.ring();
}

void Gate::pause(std::string cause) {
  std::scoped_lock lock(mutex);
  pauseCause = std::move(cause);
  queue.clear();
  paused = true;
  peers.self().bell.ring();
}

bool Gate::isQuiet() {
  std::scoped_lock lock(mutex);
  return caller != Inside;
}

void Gate::resume(Epoch epoch, uint64_t finishedCalls) {
  std::scoped_lock lock(mutex);
  current = epoch;
  finishedByAll = finishedCalls;
  if (caller == Outside)
    sound = epoch;
  flushed = true;
  paused = false;
  resumed.notify_all();
}

Epoch Gate::lastSoundEpoch() {
  std::scoped_lock lock(mutex);
  return sound;
}

} // namespace mc2::runtime
