// A list of kernel calls on planned buffers, which runs as one call from
// Python. mc2/torch/_compile/ writes such lists.
#ifndef MC2_PYTHON_NATIVE_PROGRAM_H
#define MC2_PYTHON_NATIVE_PROGRAM_H

#include "python/native/Calls.h"

namespace mc2::python {

void bindPrograms(nb::module_ &module);

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_PROGRAM_H
