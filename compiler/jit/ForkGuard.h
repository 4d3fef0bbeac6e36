// Keeps forks away from the locks of LLVM, MLIR, Clang and the JIT.
#ifndef MC2_COMPILER_JIT_FORKGUARD_H
#define MC2_COMPILER_JIT_FORKGUARD_H

namespace mc2 {

/// A forked child has only the thread that forked, so a lock that another one
/// held stays locked there for ever. `fork` therefore waits until each thread
/// with a guard has dropped it or lets it pass.
class ForkGuard {
public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard &) = delete;
  ForkGuard &operator=(const ForkGuard &) = delete;

  /// The caller must hold no process-wide lock.
  void letForksPass();
};

} // namespace mc2

#endif // MC2_COMPILER_JIT_FORKGUARD_H
