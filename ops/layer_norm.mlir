// On several ranks, each takes some rows.
#include "types.inc"

func.func @layer_norm(
    %x: !Matrix {mc2.shard = 0},
    %gamma: !Vector {OPTIONAL_FACTOR},
    %beta: !Vector {OPTIONAL_TERM},
    %epsilon: f32 {mc2.default = 1.0e-5}) -> (!Matrix {mc2.shard = 0}) {
  %y = mc2.layer_norm %x, %gamma, %beta epsilon(%epsilon)
      : !Matrix, !Vector, !Vector
  return %y : !Matrix
}
