// Keeps the mirrors of ranks on other hosts up to date, in both directions.
#ifndef MC2_RUNTIME_COMM_NET_DATALINKS_H
#define MC2_RUNTIME_COMM_NET_DATALINKS_H

#include "runtime/comm/net/Cutter.h"
#include "runtime/comm/net/Fabric.h"
#include "runtime/comm/net/LinkKeys.h"
#include "runtime/comm/net/Updates.h"
#include "runtime/comm/ranks/Peers.h"
#include "runtime/comm/sockets/Tls.h"

#include <functional>

namespace mc2::runtime {

class DataLinks final : private Fabric::Client {
public:
  using OnLoss = std::function<void(int peer, std::string_view cause)>;

  /// The cause of a loss that only the receiving end knows.
  static constexpr std::string_view damage = "it carried damaged data";

  DataLinks(Peers &peers, const Settings &settings, OnLoss onLoss);

  /// Drops the last epoch's links. Returns where higher ranks can connect, if
  /// there are any.
  Address open(Epoch newEpoch);
  /// To a lower rank. Does nothing the second time.
  void connect(int peer, const Address &address);
  bool isConnected(int peer) const;

  void add(int peer, const Update &update) {
    links.at(peer).writer.add(update);
  }
  /// Returns whether anything happened.
  bool progress();
  bool isFlushed() const;
  /// Returns false if there is work that polling would not show.
  bool watch(PollSet &set) { return fabric->watch(set); }

private:
  struct Link {
    UpdateWriter writer;
    UpdateReader reader;
    Cutter cutter;
    /// A new session in each epoch. Null if encryption is off.
    std::unique_ptr<Tls> tls;
    bool isDamaged = false;

    /// Returns how many bytes of plaintext it put in `room`.
    size_t fill(std::span<std::byte> room);
  };

  Replica replicaOf(int peer) const;
  size_t produce(int peer, std::span<std::byte> frame) override;
  void consume(int peer, std::span<const std::byte> bytes) override;
  void onDataLinkLost(int peer, std::string_view cause) override {
    onLoss(peer, cause);
  }

  Peers &peers;
  std::optional<int> basePort;
  bool encrypts;
  LinkKeys keys;
  Epoch epoch;
  OnLoss onLoss;
  std::map<int, Link> links;
  std::unique_ptr<Fabric> fabric;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_DATALINKS_H
