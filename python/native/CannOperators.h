// CANN's operators on PyTorch's tensors, for mc2.npu.
#ifndef MC2_PYTHON_NATIVE_CANNOPERATORS_H
#define MC2_PYTHON_NATIVE_CANNOPERATORS_H

#include <nanobind/nanobind.h>

namespace mc2::python {

void bindCannOperators(nanobind::module_ &module);

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_CANNOPERATORS_H
