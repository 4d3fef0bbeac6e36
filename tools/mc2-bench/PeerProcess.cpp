#include "tools/mc2-bench/PeerProcess.h"

#include "runtime/support/Error.h"
#include "tools/common/CommandLine.h"

#include <csignal>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mc2::bench {

using namespace runtime;

template <typename Message>
void PeerProcess::send(const Message &message) {
  if (::send(channel.get(), &message, sizeof message, MSG_NOSIGNAL) < 0)
    failWithErrno("write to a peer's process");
}

template <typename Message>
Message PeerProcess::receive() {
  Message message{};
  if (recv(channel.get(), &message, sizeof message, 0) != sizeof message)
    fail(MC2_SYSTEM_ERROR, "a peer's process ended without an answer");
  return message;
}

PeerProcess::PeerProcess(Peer (*load)()) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    failWithErrno("connect to a peer's process");
  std::array sides{FileDescriptor(ends[0]), FileDescriptor(ends[1])};
  process = fork();
  if (process < 0)
    failWithErrno("start a peer's process");
  channel = std::move(sides[process == 0]);
  sides = {};
  if (process == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(harness::runTool("mc2-bench", [&] { serve(load()); }));
  }
  greeting = receive<Greeting>();
}

PeerProcess::~PeerProcess() {
  kill(process, SIGKILL);
  waitpid(process, nullptr, 0);
}

void PeerProcess::serve(const Peer &peer) {
  peer.name.copy(greeting.name.data(), greeting.name.size() - 1);
  peer.version.copy(greeting.version.data(), greeting.version.size() - 1);
  send(greeting);
  Operands operands;
  std::function<void()> call;
  while (true) {
    auto request = receive<Request>();
    if (request.isNewCase) {
      call = nullptr;
      call = operands.prepareChecked(peer, request.each);
      awaitIdleThreads();
      send(call != nullptr);
    } else {
      double seconds = timeTurn(call);
      awaitIdleThreads();
      send(seconds);
    }
  }
}

Turn PeerProcess::prepareChecked(const MatmulCase &each) {
  send(Request{true, each});
  if (!receive<bool>())
    return {};
  return [this] {
    send(Request{});
    return receive<double>();
  };
}

} // namespace mc2::bench
