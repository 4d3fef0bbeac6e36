// A peer in a process of its own, for a library that cannot share ours.
#ifndef MC2_TOOLS_MC2_BENCH_PEERPROCESS_H
#define MC2_TOOLS_MC2_BENCH_PEERPROCESS_H

#include "tools/mc2-bench/Operands.h"
#include "tools/mc2-bench/Timing.h"

namespace mc2::bench {

class PeerProcess {
public:
  /// Forks, and so must come before any thread.
  explicit PeerProcess(Peer (*load)());
  ~PeerProcess();
  PeerProcess(const PeerProcess &) = delete;
  PeerProcess &operator=(const PeerProcess &) = delete;

  std::string name() const { return greeting.name.data(); }
  std::string version() const { return greeting.version.data(); }
  /// Empty if the peer has no such matmul. It is valid until the next.
  Turn prepareChecked(const MatmulCase &each);

private:
  struct Greeting {
    std::array<char, 32> name, version;
  };
  struct Request {
    /// Otherwise, it asks for a turn.
    bool isNewCase;
    MatmulCase each;
  };

  void serve(const Peer &peer);
  template <typename Message>
  void send(const Message &message);
  template <typename Message>
  Message receive();

  runtime::FileDescriptor channel;
  int process = 0;
  Greeting greeting{};
};

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_PEERPROCESS_H
