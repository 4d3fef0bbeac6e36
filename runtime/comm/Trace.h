// MC2_TRACE: a rank's timeline, in the JSON format that Perfetto reads.
#ifndef MC2_RUNTIME_COMM_TRACE_H
#define MC2_RUNTIME_COMM_TRACE_H

#include "runtime/comm/ranks/RankInfo.h"
#include "runtime/support/Handles.h"
#include "runtime/support/Waiting.h"

namespace mc2::runtime {

/// All ranks add to one file, which is whole after each call.
class Trace {
public:
  enum class Phase { Transfer, Compute, Wait };

  /// Empties the file, unless a process that still runs has traced to it. Fails
  /// if it holds something else than a trace.
  Trace(const std::string &path, const RankInfo &info);

  void beginCall();
  void endCall(std::string_view op, std::string_view details);

  /// A call's time counts as transfer, except while one of these lives.
  class Scope {
  public:
    /// `trace` may be null.
    Scope(Trace *trace, Phase phase)
        : trace(trace), outer(trace ? trace->enter(phase) : phase) {}
    ~Scope() {
      if (trace)
        trace->enter(outer);
    }
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

  private:
    Trace *trace;
    Phase outer;
  };

private:
  /// Returns the phase that ends.
  Phase enter(Phase next) noexcept;
  void addSpan(std::string_view name, Clock::time_point begin,
               Clock::time_point end, std::string_view arguments);
  void requireTrace() const;
  void flush();
  /// Writes `text` over the end of the file, or else leaves that as it was.
  bool replaceEnd(off_t position, std::string_view text, off_t size);
  /// Reports errno as the cause.
  void endTracing();

  std::string path;
  FileDescriptor file;
  int rank;
  int thread = 0;
  Phase phase = Phase::Transfer;
  Clock::time_point callStart, phaseStart;
  /// The event that names the rank, until it has been written.
  std::string heading;
  std::string events;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_TRACE_H
