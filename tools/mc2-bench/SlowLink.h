// A loopback interface of this process's own, whose rate can be limited.
#ifndef MC2_TOOLS_MC2_BENCH_SLOWLINK_H
#define MC2_TOOLS_MC2_BENCH_SLOWLINK_H

namespace mc2::bench {

/// Moves this process, which must have one thread, to a new network namespace.
void enterOwnNetwork();

/// For both directions together.
void limitRate(double bytesPerSecond);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_SLOWLINK_H
