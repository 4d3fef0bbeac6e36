// The compiler as a library. Link with -lmc2_jit -lmc2_runtime. See
// docs/guide/jit.md.
#ifndef MC2_JIT_H
#define MC2_JIT_H

#include "mc2/runtime.h"

#include <signal.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Compiles ops for mc2_call and mc2_pack, with the bits that ops-compile
/// gives. The library stays loaded. Any number of threads may call this at
/// once.
///
/// `path` ends in .mlir, and places messages and includes. It is read only if
/// `source` is null. `options` is null, or a list that ends with null: those of
/// ops-compile that shape the code, and --cache=FOLDER and --cache-mb=N.
MC2_API mc2_status mc2_jit_compile(const char *path, const char *source,
                                   const char *const *options,
                                   const mc2_library **out_library);

/// Once `*flag` is not 0, the calling thread's compilations fail with
/// MC2_ABORTED after the compiler's current pass. A signal handler or another
/// thread may set it. Null, the default, lets them run to their end.
MC2_API void mc2_jit_set_stop_flag(const volatile sig_atomic_t *flag);

/// The errors, warnings and remarks of the calling thread's latest compilation.
/// They take the place of mc2_last_error.
MC2_API const char *mc2_jit_messages(void);

#ifdef __cplusplus
}
#endif

#endif // MC2_JIT_H
