// A TLS connection to each rank on another host. It carries so little that it
// shows whether that host lives, and the ranks agree on retries over it.
#ifndef MC2_RUNTIME_COMM_NET_CONTROLLINKS_H
#define MC2_RUNTIME_COMM_NET_CONTROLLINKS_H

#include "runtime/comm/net/Cutter.h"
#include "runtime/comm/net/LinkKeys.h"
#include "runtime/comm/net/Note.h"
#include "runtime/comm/ranks/Peers.h"
#include "runtime/comm/sockets/Channel.h"

#include <map>

namespace mc2::runtime {

class ControlLinks {
public:
  class Client {
  public:
    /// All that was sent before may have been lost.
    virtual void onNewLink(int peer) = 0;
    virtual void onNote(int peer, const Note &note, std::string_view text) = 0;
    /// The other process closed it, or ended.
    virtual void onClosed(int peer) = 0;
    virtual void onBroken(int peer, std::string_view cause) = 0;

  protected:
    ~Client() = default;
  };

  ControlLinks(Peers &peers, Socket listener, const Settings &settings,
               Client &client);

  /// Dials the lower ranks to which there is no link; higher ones dial us.
  void dialMissing();
  /// A rank that has not been heard on its present link, and has not closed it.
  std::optional<int> unreachableRank() const;
  /// Why the last link or attempt failed.
  const std::string &lastProblem(int peer) const {
    return links.at(peer).problem;
  }
  /// For good.
  void close(int peer);
  bool isClosed(int peer) const { return links.at(peer).isClosed; }

  /// Lost if there is no link.
  void send(int peer, Note note, std::string_view text = "");

  void watch(PollSet &set) const;
  /// Serves what `set` shows to be ready.
  void serve(const PollSet &set);
  /// Serves everything, and looks for silence.
  void inspect();

private:
  struct Link {
    Cutter cutter;
    std::optional<Channel> channel;
    bool isUp = false, isClosed = false;
    uint64_t calls = 0;
    Clock::time_point dialTime;
    std::string problem = "it has not called";
  };

  void adopt(int peer, Channel channel);
  void drop(int peer, std::string_view cause);
  void admit();
  void read(int peer);

  Peers &peers;
  std::chrono::seconds silenceTimeout;
  Client &client;
  LinkKeys keys;
  Doorman doorman;
  /// Callers that have the key, but not yet said who they are.
  std::vector<Channel> arrivals;
  std::map<int, Link> links;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_CONTROLLINKS_H
