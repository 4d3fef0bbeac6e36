// Kernels for PyTorch's dispatcher that take the commonest calls of a model's
// hottest ops with no Python code. Any other call goes to the Python kernel.
//
// They are registered as Python callables, and not through PyTorch's stable
// interface for kernels. That has no form for a scalar argument, which `add`
// and `pow` have, and would turn our errors into plain RuntimeErrors.
#ifndef MC2_PYTHON_NATIVE_SHORTCUTS_H
#define MC2_PYTHON_NATIVE_SHORTCUTS_H

#include "python/native/Calls.h"

namespace mc2::python {

void bindShortcuts(nb::module_ &module);

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_SHORTCUTS_H
