// The loop of the network's thread, and what it does with news from the links.
#include "runtime/comm/net/Network.h"

#include "runtime/support/Interruption.h"
#include "runtime/support/Process.h"

namespace mc2::runtime {

using namespace std::chrono_literals;

static constexpr auto newsDelay = 200ms;
static constexpr auto inspectionInterval = 250ms;

Network::Network(Peers &peers, Socket listener, Settings ownSettings)
    : peers(peers), settings(std::move(ownSettings)), crossing(peers),
      control(peers, std::move(listener), settings, *this),
      data(peers, settings,
           [this](int peer, std::string_view why) {
             onDataLinkLost(peer, why);
           }),
      deadline(Clock::now() +
               std::max<Clock::duration>(settings.connectTimeout, 5s)) {
  for (int peer : peers.remoteRanks())
    remotes[peer];
  thread = startThread("mc2-network", [this] { run(); });
}

Network::~Network() {
  isLeaving = true;
  crossing.wake();
  while (!hasEnded && isInterruptible() && !isAbandoned) {
    ended.sleepUnless([&] { return hasEnded.load(); }, interruptionInterval);
    isAbandoned = isInterrupted();
  }
  thread.join();
}

void Network::run() {
  do {
    try {
      iterate();
    } catch (...) {
      fail(currentError());
      std::this_thread::sleep_for(10ms); // It may happen again at once.
    }
  } while (!isDone());
  hasEnded = true;
  ended.ring();
}

bool Network::isDone() const {
  if (!lingerEnd)
    return false;
  if (isAbandoned)
    return true;
  bool reachesAll = !control.unreachableRank();
  if (peers.hasFailed())
    return failureTime && (reachesAll || Clock::now() >= *failureTime + 1s);
  // A peer acknowledges by closing. Retries, which would reach it, are bounded.
  return (reachesAll && Clock::now() >= *lingerEnd) ||
         std::ranges::all_of(peers.remoteRanks(),
                             [&](int peer) { return control.isClosed(peer); });
}

bool Network::moveData() {
  crossing.takeUpdates(updates);
  for (const auto &[peer, update] : updates)
    data.add(peer, update);
  bool hasMoved = data.progress();
  if (data.isFlushed())
    crossing.noteFlushed();
  return hasMoved;
}

void Network::iterate() {
  if (isLeaving && !lingerEnd) {
    // With retry, stay until a cut that swallowed the last message would show.
    bool mayRetry =
        settings.retry.betweenServers || settings.retry.betweenSupernodes;
    lingerEnd = Clock::now() + 1s + (mayRetry ? settings.silenceTimeout : 0s);
    tellAll();
  }
  if (peers.hasFailed() && !failureTime) {
    failureTime = Clock::now();
    tellAll();
  }
  if (isDone())
    return;
  if (crossing.takeQuestion())
    for (int peer : peers.remoteRanks())
      control.send(peer, {.kind = Note::Query});

  // A failure elsewhere must not keep a call that has succeeded here from
  // completing on a peer, so data moves on after one.
  bool hasData = phase != Phase::Gathering;
  bool isBusy = hasData && moveData();
  weighNews();
  if (phase != Phase::Running && !peers.hasFailed())
    advanceEpoch();
  // A peer that was cut off should learn the true cause.
  bool isTellingFailure = failureTime && control.unreachableRank() &&
                          Clock::now() < *failureTime + settings.silenceTimeout;
  if (isTellingFailure)
    control.dialMissing();

  polled.clear();
  polled.add(crossing.wakeDescriptor());
  control.watch(polled);
  isBusy = isBusy || (phase != Phase::Gathering && !data.watch(polled));
  bool hasNews = std::ranges::any_of(remotes, [](const auto &entry) {
    return entry.second.newsTime.has_value();
  });
  bool isTimed = hasNews || isTellingFailure || lingerEnd ||
                 !settings.cuts.empty() ||
                 (phase != Phase::Running && !peers.hasFailed());
  Clock::time_point now = Clock::now();
  polled.wait(isBusy ? now : isTimed ? now + 2ms : nextInspection);
  if (polled.isReady(crossing.wakeDescriptor()))
    crossing.clearWakeups();
  control.serve(polled);
  if (now = Clock::now(); now >= nextInspection) {
    control.inspect();
    nextInspection = now + inspectionInterval;
  }
}

void Network::fail(const Error &error) {
  peers.fail(error.status(), error.what(), peers.rank());
}

//===----------------------------------------------------------------------===//
// Telling
//===----------------------------------------------------------------------===//

/// Says everything each time, so that it does not matter what a link has lost.
void Network::tellState(int peer) {
  if (peers.hasFailed()) {
    const auto &[origin, status, text] = peers.failure();
    control.send(peer,
                 {.kind = Note::Fail,
                  .rank = origin,
                  .value = static_cast<uint64_t>(status)},
                 text.view());
  }
  if (lingerEnd)
    control.send(peer, {.kind = Note::Bye});
  if (peers.hasFailed() || lingerEnd)
    return;
  Clock::time_point now = Clock::now();
  control.send(
      peer,
      {.kind = Note::Pause,
       .rank = cause.rank,
       .otherRank = cause.otherRank,
       .epoch = epoch.number,
       .value = static_cast<uint64_t>((std::max(holdEnd, now) - now) / 1ms)},
      cause.description);
  if (phase == Phase::Linking || phase == Phase::Agreeing)
    control.send(peer, {.kind = Note::Offer, .epoch = epoch.number},
                 asBytes(ownOffer));
  if (uint64_t report = peers.self().report; epoch.currentCount(report) != 0)
    control.send(
        peer, {.kind = Note::Report, .epoch = epoch.number, .value = report});
}

void Network::tellAll() {
  for (int peer : peers.remoteRanks())
    tellState(peer);
}

void Network::onNewLink(int peer) { tellState(peer); }

//===----------------------------------------------------------------------===//
// Hearing
//===----------------------------------------------------------------------===//

void Network::onNote(int peer, const Note &note, std::string_view text) {
  RankState &mirror = peers[peer];
  switch (note.kind) {
  case Note::Pause:
    onPause(peer, note, text);
    break;
  case Note::Offer:
    if (std::optional<Address> address = takeFrom<Address>(text);
        address && !hasOffer(peer)) {
      remotes[peer].offer = {note.epoch, *address};
      allowTimeToConnect();
    }
    break;
  case Note::Report:
    mirror.report = note.value;
    break;
  case Note::Fail:
    peers.fail(failureOf(note.value), text, note.rank);
    break;
  case Note::Bye:
    control.close(peer);
    noteDeparture(peer, Departure::Destroyed);
    break;
  case Note::Query:
    control.send(peer, {.kind = Note::Answer,
                        .value = static_cast<uint64_t>(peers.self().awaited)});
    break;
  case Note::Answer:
    mirror.awaited = note.value <= static_cast<uint64_t>(peers.size())
                         ? static_cast<int>(note.value)
                         : 0;
    mirror.lastPoll = Clock::now().time_since_epoch().count();
    break;
  case Note::Hello:
    break;
  }
  peers.self().bell.ring(); // Any note may say that a rank has returned.
}

void Network::onPause(int peer, const Note &note, std::string_view text) {
  remotes[peer].epoch = note.epoch;
  if (note.epoch > epoch.number)
    beginEpoch(note.epoch,
               {note.rank, note.otherRank, std::string(text.substr(0, 1024))},
               std::min<uint64_t>(note.value, 60'000) * 1ms);
}

void Network::noteDeparture(int peer, Departure departure) {
  Remote &remote = remotes[peer];
  remote.departure = departure;
  remote.newsTime = Clock::now() + (remote.dataLoss ? 0ms : newsDelay);
}

void Network::onClosed(int peer) { noteDeparture(peer, Departure::Died); }

void Network::onDataLinkLost(int peer, std::string_view why) {
  Remote &remote = remotes[peer];
  remote.dataLoss = why;
  // The other end only sees the link close, and must not speak first.
  bool isExplained = remote.departure != Departure::None ||
                     why == Cutter::cause || why == DataLinks::damage;
  remote.newsTime = Clock::now() + (isExplained ? 0ms : newsDelay);
}

void Network::onBroken(int peer, std::string_view why) {
  Fault fault = faultWith(peer, why);
  if (peers.hasFailed())
    log(LogLevel::Warning, "{}", fault.description);
  // One cut breaks several links, at different times. Those that break while
  // traffic is paused anyway are dialled again, and cost no further retry.
  else if (phase == Phase::Running)
    beginEpoch(epoch.number + 1, fault);
  else if (epoch.number == 0 || mayRetry(fault))
    allowTimeToConnect();
}

void Network::weighNews() {
  for (auto &[peer, remote] : remotes) {
    if (!remote.newsTime || Clock::now() < *remote.newsTime)
      continue;
    remote.newsTime.reset();
    if (remote.departure != Departure::None) {
      peers[peer].departure = remote.departure;
      peers.self().bell.ring();
    } else if (remote.dataLoss && !lingerEnd) {
      beginEpoch(epoch.number + 1, faultWith(peer, *remote.dataLoss));
    }
  }
}

} // namespace mc2::runtime
