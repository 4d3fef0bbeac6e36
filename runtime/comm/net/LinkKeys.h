// The keys of the links between servers. Each serves one place, so that nobody
// can pass off a link as another.
#ifndef MC2_RUNTIME_COMM_NET_LINKKEYS_H
#define MC2_RUNTIME_COMM_NET_LINKKEYS_H

#include "runtime/comm/ranks/Peers.h"

namespace mc2::runtime {

class LinkKeys {
public:
  explicit LinkKeys(const Peers &peers) : root(peers.info(0).key) {}

  /// For calls to `rank`.
  Token ofControlLinks(int rank) const {
    return root.derive(fmt::format("control {}", rank));
  }
  Token ofDataLink(Epoch epoch, int rank, int peer) const {
    return root.derive(fmt::format("data {} {} {}", epoch.number,
                                   std::min(rank, peer), std::max(rank, peer)));
  }
  /// What a request for a data link shows. It travels in clear text, and is
  /// good for one connection.
  Token passOf(Epoch epoch, int rank, int peer) const {
    return ofDataLink(epoch, rank, peer).derive("pass");
  }

private:
  Token root;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_LINKKEYS_H
