#include "runtime/comm/net/DataLinks.h"

#include "runtime/comm/sockets/Tcp.h"

namespace mc2::runtime {

DataLinks::DataLinks(Peers &peers, const Settings &settings, OnLoss onLoss)
    : peers(peers), basePort(settings.basePort),
      encrypts(settings.encryptsData), keys(peers), onLoss(std::move(onLoss)) {
  for (int peer : peers.remoteRanks())
    links.emplace(peer, Link{UpdateWriter(replicaOf(peers.rank())),
                             UpdateReader(replicaOf(peer)),
                             Cutter(settings, peers.rank(), peer, false)});
}

Replica DataLinks::replicaOf(int peer) const {
  return {&peers[peer].progress, peers.bufferOf(peer)};
}

Address DataLinks::open(Epoch newEpoch) {
  epoch = newEpoch;
  fabric.reset();
  int rank = peers.rank();
  std::vector<Fabric::Pass> higher;
  for (auto &[peer, link] : links) {
    link.writer = UpdateWriter(replicaOf(rank));
    link.reader = UpdateReader(replicaOf(peer));
    link.cutter.heal();
    link.isDamaged = false;
    if (encrypts)
      link.tls = std::make_unique<Tls>(peer > rank ? Tls::Server : Tls::Client,
                                       keys.ofDataLink(epoch, rank, peer));
    if (peer > rank)
      higher.push_back({keys.passOf(epoch, rank, peer), peer});
  }
  fabric = std::make_unique<Fabric>(peers.info(rank).listener,
                                    static_cast<Fabric::Client &>(*this));
  if (higher.empty())
    return {};
  // A new port each time, so that a late request cannot reach the next epoch.
  try {
    return fabric->listen(portsFrom(basePort, 16 + epoch.number), higher);
  } catch (const Error &error) {
    if (!basePort)
      throw;
    fail(error.status(), "{} on any port from {} (HCCL_IF_BASE_PORT)",
         error.what(), *basePort);
  }
}

void DataLinks::connect(int peer, const Address &address) {
  if (!fabric->hasLink(peer))
    fabric->connect(peer, address,
                    {keys.passOf(epoch, peers.rank(), peer), peers.rank()});
}

bool DataLinks::isConnected(int peer) const {
  const Link &link = links.at(peer);
  return fabric->isConnected(peer) && (!link.tls || link.tls->isEstablished());
}

size_t DataLinks::Link::fill(std::span<std::byte> room) {
  while (!writer.isEmpty())
    if (int64_t bytes = cutter.pass(writer.fill(room)))
      return bytes;
  return 0;
}

/// A frame holds whole records. A record whose length was changed on the way
/// then shows at once, and does not leave the reader waiting for its end.
size_t DataLinks::produce(int peer, std::span<std::byte> frame) {
  Link &link = links.at(peer);
  if (!link.tls)
    return link.fill(frame);
  // Room for a record, and for the one that announces a new key.
  constexpr size_t needed = Tls::recordBytes + 4 * Tls::recordOverhead;
  std::string &wire = link.tls->outgoing;
  std::array<char, Tls::recordBytes> plaintext;
  while (link.tls->isEstablished() && wire.size() + needed <= frame.size()) {
    size_t bytes = link.fill(std::as_writable_bytes(std::span(plaintext)));
    if (bytes == 0)
      break;
    link.tls->encrypt({plaintext.data(), bytes});
  }
  size_t bytes =
      wire.copy(reinterpret_cast<char *>(frame.data()), frame.size());
  wire.erase(0, bytes);
  return bytes;
}

void DataLinks::consume(int peer, std::span<const std::byte> bytes) {
  Link &link = links.at(peer);
  auto apply = [&](std::string_view plaintext) {
    try {
      link.reader.apply(std::as_bytes(std::span(plaintext)));
    } catch (const Error &error) {
      fail(error.status(), "{} sent damaged data: {}", peers.nameOf(peer),
           error.what());
    }
  };
  std::string_view wire(reinterpret_cast<const char *>(bytes.data()),
                        bytes.size());
  if (!link.tls)
    apply(wire);
  else if (!link.tls->decrypt(wire, apply) || link.tls->hasPartialRecord())
    link.isDamaged = true;
  peers.self().bell.ring();
}

bool DataLinks::progress() {
  bool hasMoved = fabric->progress();
  for (auto &[peer, link] : links) {
    bool isDamaged = std::exchange(link.isDamaged, false);
    if (isDamaged || link.cutter.isDue()) {
      fabric->disconnect(peer);
      onLoss(peer, isDamaged ? damage : Cutter::cause);
    }
  }
  return hasMoved;
}

bool DataLinks::isFlushed() const {
  // What is left for a lost link will never go.
  return fabric->isFlushed() &&
         std::ranges::all_of(links, [&](const auto &entry) {
           return entry.second.writer.isEmpty() ||
                  !fabric->isConnected(entry.first);
         });
}

} // namespace mc2::runtime
