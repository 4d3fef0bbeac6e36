#include "compiler/jit/ForkGuard.h"

#include <pthread.h>

namespace mc2 {

/// Compilations read, and a fork writes. It goes first, or a steady stream of
/// compilations could hold it up for ever.
static pthread_rwlock_t gate =
    PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

[[gnu::constructor]] static void watchForks() {
  pthread_atfork(
      [] { pthread_rwlock_wrlock(&gate); },
      [] { pthread_rwlock_unlock(&gate); },
      // In the child, the threads that waited for it are gone.
      [] { gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP; });
}

ForkGuard::ForkGuard() { pthread_rwlock_rdlock(&gate); }
ForkGuard::~ForkGuard() { pthread_rwlock_unlock(&gate); }

void ForkGuard::letForksPass() {
  pthread_rwlock_unlock(&gate);
  pthread_rwlock_rdlock(&gate);
}

} // namespace mc2
