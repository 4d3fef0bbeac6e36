// The data links of one epoch: a stream of bytes to each rank on another host,
// over libfabric's connected endpoints. A retry replaces all of them, so that
// no stale byte can arrive.
#ifndef MC2_RUNTIME_COMM_NET_FABRIC_H
#define MC2_RUNTIME_COMM_NET_FABRIC_H

#include "runtime/comm/ranks/RankInfo.h"
#include "runtime/comm/sockets/Socket.h"

#include <map>
#include <memory>

struct fi_info;
struct fid_cq;
struct fid_domain;
struct fid_eq;
struct fid_fabric;
struct fid_pep;

namespace mc2::runtime {

/// Nothing here blocks.
class Fabric {
public:
  class Client {
  public:
    /// Returns how many bytes it put in `frame`.
    virtual size_t produce(int peer, std::span<std::byte> frame) = 0;
    /// Gets each frame whole.
    virtual void consume(int peer, std::span<const std::byte> bytes) = 0;
    virtual void onDataLinkLost(int peer, std::string_view cause) = 0;

  protected:
    ~Client() = default;
  };

  /// What a request to connect carries.
  struct Pass {
    Token token;
    int64_t rank;
    bool operator==(const Pass &) const = default;
  };

  /// Fails unless libfabric has a provider for `address`.
  static void requireProvider(const Address &address);

  Fabric(const Address &address, Client &client);
  ~Fabric();

  /// Takes the requests with these passes, and then stops listening: a request
  /// that is only half sent can stall libfabric.
  Address listen(std::span<const int> ports, std::vector<Pass> passes);
  void connect(int peer, const Address &address, const Pass &pass);
  bool hasLink(int peer) const { return links.contains(peer); }
  bool isConnected(int peer) const;
  void disconnect(int peer);

  /// Moves what bytes it can. Returns whether anything happened.
  bool progress();
  /// Whether all bytes that were produced have left.
  bool isFlushed() const;
  /// Returns false if there is work that polling would not show.
  bool watch(PollSet &set);

private:
  struct Closer {
    template <typename Handle>
    void operator()(Handle *handle) const;
  };
  template <typename Handle>
  using Owned = std::unique_ptr<Handle, Closer>;
  struct Frame;
  struct Link;

  static Owned<fi_info> findProvider(const Address &address);
  Link &openLink(int peer, fi_info &description);
  void answerRequest(Owned<fi_info> request, std::string_view data);
  void lose(Link &link, int error);
  bool readEvents();
  bool readCompletions();
  bool send(Link &link);
  void expect(Frame &frame);

  Address address;
  Client &client;
  std::vector<Pass> expected;
  int eventDescriptor = -1, completionDescriptor = -1;

  // In the order in which they are opened.
  Owned<fi_info> info;
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
  Owned<fid_eq> events;
  Owned<fid_cq> completions;
  Owned<fid_pep> listener;
  std::map<int, std::unique_ptr<Link>> links;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_FABRIC_H
