// The fused ops once more, to show what restart costs.
#undef AICORE_EXCEPTION_RESTART
#include "../../ops/all_gather_matmul.mlir"
#include "../../ops/matmul_all_reduce.mlir"
#include "../../ops/matmul_reduce_scatter.mlir"
