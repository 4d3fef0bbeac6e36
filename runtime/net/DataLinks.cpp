#include "runtime/net/DataLinks.h"

#include "runtime/sockets/Tcp.h"

namespace mc2::runtime {

DataLinks::DataLinks(Peers &peers, const Settings &settings, OnLoss onLoss)
    : peers(peers), basePort(settings.basePort), onLoss(std::move(onLoss)) {
  for (int peer : peers.remoteRanks())
    links.emplace(peer, Link{UpdateWriter(replicaOf(peers.rank())),
                             UpdateReader(replicaOf(peer)),
                             Cutter(settings, peers.rank(), peer, false)});
}

Replica DataLinks::replicaOf(int peer) const {
  return {&peers[peer].progress, peers.bufferOf(peer)};
}

Address DataLinks::open(Epoch epoch) {
  fabric.reset();
  std::vector<int> higher;
  for (auto &[peer, link] : links) {
    link.writer = UpdateWriter(replicaOf(peers.rank()));
    link.reader = UpdateReader(replicaOf(peer));
    link.cutter.heal();
    if (peer > peers.rank())
      higher.push_back(peer);
  }
  fabric = std::make_unique<Fabric>(
      peers.card(peers.rank()).listener,
      Fabric::Pass{peers.card(0).nonce, epoch.number, peers.rank()},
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
    fabric->connect(peer, address);
}

size_t DataLinks::produce(int peer, std::span<std::byte> frame) {
  Link &link = links.at(peer);
  while (!link.writer.isEmpty())
    if (int64_t bytes = link.cutter.pass(link.writer.fill(frame)))
      return bytes;
  return 0;
}

void DataLinks::consume(int peer, std::span<const std::byte> bytes) {
  try {
    links.at(peer).reader.apply(bytes);
  } catch (const Error &error) {
    fail(error.status(), "{} sent damaged data: {}", peers.nameOf(peer),
         error.what());
  }
  peers.self().bell.ring();
}

bool DataLinks::progress() {
  for (auto &[peer, link] : links)
    if (link.cutter.isDue()) {
      fabric->disconnect(peer);
      onLoss(peer, Cutter::cause);
    }
  return fabric->progress();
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
