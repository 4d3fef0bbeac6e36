// matmul_all_reduce_add_rms_norm that leaves y in the residual.
#include "types.inc"

// A second run would add to what the first has written.
#undef AICORE_EXCEPTION_RESTART

func.func @inplace_matmul_all_reduce_add_rms_norm(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1},
    %w: !Matrix {mc2.shard = 0},
    %bias: !Vector {OPTIONAL_TERM},
    %residual: !Matrix,
    %gamma: !Vector {OPTIONAL_FACTOR},
    %epsilon: f32 {mc2.default = 1.0e-6})
    -> (!Matrix {mc2.overwrites = "residual"}, !Matrix {mc2.name = "norm"}) {
  %y, %norm = mc2.matmul_all_reduce_add_rms_norm %x, %w
      bias(%bias : !Vector) residual(%residual : !Matrix)
      gamma(%gamma : !Vector) epsilon(%epsilon) across(%comm)
      : !Matrix, !Matrix -> !Matrix
  return %y, %norm : !Matrix, !Matrix
}
