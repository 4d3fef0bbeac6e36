// An op of a kernel library, called on arrays.
#ifndef MC2_PYTHON_NATIVE_OP_H
#define MC2_PYTHON_NATIVE_OP_H

#include "python/native/Calls.h"

namespace mc2::python {

void bindOps(nb::module_ &module);

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_OP_H
