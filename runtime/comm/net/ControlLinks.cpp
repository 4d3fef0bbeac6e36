#include "runtime/comm/net/ControlLinks.h"

#include "runtime/comm/sockets/Tcp.h"

#include <system_error>

namespace mc2::runtime {

using namespace std::chrono_literals;

ControlLinks::ControlLinks(Peers &peers, Socket listener,
                           const Settings &settings, Client &client)
    : peers(peers), silenceTimeout(settings.silenceTimeout), client(client),
      keys(peers), doorman(std::move(listener), [this] {
        return keys.ofControlLinks(this->peers.rank());
      }) {
  for (int peer : peers.remoteRanks())
    links.emplace(peer, Link{Cutter(settings, peers.rank(), peer, true)});
}

void ControlLinks::adopt(int peer, Channel channel) {
  Link &link = links.at(peer);
  if (link.channel)
    link.channel->socket().resetOnClose();
  keepProbing(channel.socket(), silenceTimeout);
  link.channel = std::move(channel);
  link.cutter.heal();
  client.onNewLink(peer);
}

void ControlLinks::drop(int peer, std::string_view cause) {
  Link &link = links.at(peer);
  if (link.channel)
    link.channel->socket().resetOnClose();
  link.channel.reset();
  link.problem = cause;
  if (std::exchange(link.isUp, false))
    client.onBroken(peer, cause);
}

void ControlLinks::close(int peer) {
  Link &link = links.at(peer);
  link.channel.reset();
  link.isUp = false;
  link.isClosed = true;
}

std::optional<int> ControlLinks::unreachableRank() const {
  for (const auto &[peer, link] : links)
    if (!link.isUp && !link.isClosed)
      return peer;
  return std::nullopt;
}

static std::string describeError(int error) {
  return error == ECONNREFUSED ? "it refuses connections, so it may have died"
         : error == EBADMSG    ? "it carried damaged data"
                               : std::generic_category().message(error);
}

void ControlLinks::dialMissing() {
  Clock::time_point now = Clock::now();
  for (auto &[peer, link] : links) {
    // TCP would wait ever longer between its own attempts.
    if (link.channel && link.channel->isDialling() && now > link.dialTime + 1s)
      drop(peer, "it does not answer");
    if (peer > peers.rank() || link.channel || link.isClosed ||
        now < link.dialTime + 20ms)
      continue;
    link.dialTime = now;
    Channel channel(peers.info(peer).listener, keys.ofControlLinks(peer));
    if (channel.hasEnded()) {
      link.problem = describeError(channel.error());
      continue;
    }
    channel.send(asBytes(Note{
        .kind = Note::Hello, .rank = peers.rank(), .value = ++link.calls}));
    adopt(peer, std::move(channel));
  }
}

void ControlLinks::admit() {
  for (Channel &channel : doorman.admit())
    arrivals.push_back(std::move(channel));
  std::erase_if(arrivals, [&](Channel &channel) {
    std::optional<std::string> message = channel.receive();
    if (!message)
      return channel.hasEnded();
    std::string_view bytes = *message;
    std::optional<Note> hello = takeNote(bytes, peers.size());
    auto found = hello ? links.find(hello->rank) : links.end();
    // A call that was given up may arrive after the next one.
    if (!hello || hello->kind != Note::Hello || found == links.end() ||
        found->second.isClosed || hello->value <= found->second.calls) {
      channel.socket().resetOnClose();
      return true;
    }
    found->second.calls = hello->value;
    found->second.isUp = true;
    adopt(hello->rank, std::move(channel));
    read(hello->rank);
    return true;
  });
}

void ControlLinks::send(int peer, Note note, std::string_view text) {
  Link &link = links.at(peer);
  note.returnedCalls = peers.self().returnedCalls;
  std::string message = std::string(asBytes(note)).append(text);
  // Start-up has no retry to try out.
  bool isStartUp = note.epoch == 0 && note.kind <= Note::Report;
  if (link.channel && (isStartUp || link.cutter.pass(std::ssize(message)) ==
                                        std::ssize(message)))
    link.channel->send(message);
}

void ControlLinks::read(int peer) {
  Link &link = links.at(peer);
  while (link.channel) {
    std::optional<std::string> message = link.channel->receive();
    if (!message)
      break;
    std::string_view text = *message;
    std::optional<Note> note = takeNote(text, peers.size());
    if (!note)
      return drop(peer, "it sent a damaged message");
    link.isUp = true;
    Counter &returned = peers[peer].returnedCalls;
    returned = std::max(returned.load(), note->returnedCalls);
    client.onNote(peer, *note, text);
  }
  if (!link.channel || !link.channel->hasEnded())
    return;
  if (!link.channel->isDialling() && !link.channel->isTrusted())
    return drop(peer, "the handshake failed");
  if (int error = link.channel->error(); error != 0 || !link.isUp)
    return drop(peer, describeError(error != 0 ? error : ECONNRESET));
  close(peer);
  client.onClosed(peer);
}

void ControlLinks::watch(PollSet &set) const {
  doorman.watch(set);
  for (const Channel &channel : arrivals)
    channel.watch(set);
  for (const auto &[peer, link] : links)
    if (link.channel)
      link.channel->watch(set);
}

void ControlLinks::serve(const PollSet &set) {
  if (!arrivals.empty() || doorman.isReady(set))
    admit();
  for (auto &[peer, link] : links) {
    if (link.channel && set.isReady(link.channel->socket().get()))
      read(peer);
    if (link.cutter.isDue())
      drop(peer, Cutter::cause);
  }
}

void ControlLinks::inspect() {
  admit();
  for (auto &[peer, link] : links) {
    read(peer);
    if (link.isUp && link.channel &&
        silenceOf(link.channel->socket()) >= silenceTimeout)
      drop(peer, fmt::format(
                     "its host has been silent for {} s (MC2_SILENCE_TIMEOUT)",
                     silenceTimeout.count()));
  }
}

} // namespace mc2::runtime
