// The back end of plain scalar loops. It runs on any CPU, and the tuned back
// ends are tested against it.
#ifndef MC2_COMPILER_BACKENDS_REFERENCE_REFERENCEBACKEND_H
#define MC2_COMPILER_BACKENDS_REFERENCE_REFERENCEBACKEND_H

#include "compiler/backends/TargetBackend.h"

namespace mc2::reference {

const TargetBackend &getBackend();

} // namespace mc2::reference

#endif // MC2_COMPILER_BACKENDS_REFERENCE_REFERENCEBACKEND_H
