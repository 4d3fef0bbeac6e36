// Fills in what the manifests of release 0.1 do not say.
#ifndef MC2_RUNTIME_KERNEL_MIGRATION_H
#define MC2_RUNTIME_KERNEL_MIGRATION_H

#include "runtime/kernel/Manifest.h"

namespace mc2::runtime {

/// Stands for the code of all its kernels. Ranks then need the same file, since
/// nothing else in it tells two builds apart.
uint64_t digestOfLibrary(const mc2_library &library);

/// Marks what is replicated, as far as the shapes and the sharding show it.
void inferReplication(Kernel &kernel);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_MIGRATION_H
