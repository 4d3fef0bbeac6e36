#include "tools/mc2-bench/SlowLink.h"

#include "runtime/support/Error.h"

#include <fstream>
#include <sched.h>
#include <unistd.h>

namespace mc2::bench {

using namespace runtime;

static void execute(const std::string &command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are our own.
  if (std::system(("PATH=$PATH:/usr/sbin:/sbin " + command).c_str()) != 0)
    fail(MC2_SYSTEM_ERROR, "'{}' failed; the suite needs iproute2", command);
}

void enterOwnNetwork() {
  uid_t user = geteuid();
  if (unshare(CLONE_NEWNET) != 0) {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
      failWithErrno("create a network namespace, which this suite needs");
    std::ofstream("/proc/self/uid_map") << fmt::format("0 {} 1", user);
  }
  // A packet must fit well in the token bucket.
  execute("ip link set lo mtu 9000 up");
}

void limitRate(double bytesPerSecond) {
  execute(fmt::format(
      "tc qdisc replace dev lo root tbf rate {:.0f}bps burst 128kb limit 16mb",
      bytesPerSecond));
}

} // namespace mc2::bench
