// Points at which a compilation can pause or stop.
#ifndef MC2_COMPILER_SUPPORT_CHECKPOINT_H
#define MC2_COMPILER_SUPPORT_CHECKPOINT_H

#include <functional>

namespace mc2 {

/// While it lives, this thread's checkpoints call `shouldStop`, which may wait.
class CheckpointHandler {
public:
  explicit CheckpointHandler(std::function<bool()> shouldStop);
  ~CheckpointHandler();
  CheckpointHandler(const CheckpointHandler &) = delete;
  CheckpointHandler &operator=(const CheckpointHandler &) = delete;

  /// If so, work was skipped, and nothing that came out may be used.
  bool hasStopped() const { return isStopped; }

private:
  friend bool stopsAtCheckpoint();

  std::function<bool()> shouldStop;
  bool isStopped = false;
};

/// Returns whether the compilation is to stop; once it is, it stays so. The
/// caller must hold no process-wide lock, because the process may fork here.
bool stopsAtCheckpoint();

} // namespace mc2

#endif // MC2_COMPILER_SUPPORT_CHECKPOINT_H
