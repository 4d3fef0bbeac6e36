// On several ranks, each takes some rows.
#include "types.inc"

func.func @rms_norm(
    %x: !Matrix {mc2.shard = 0},
    %gamma: !Vector {OPTIONAL_FACTOR},
    %epsilon: f32 {mc2.default = 1.0e-6}) -> (!Matrix {mc2.shard = 0}) {
  %y = mc2.rms_norm %x, %gamma epsilon(%epsilon) : !Matrix, !Vector
  return %y : !Matrix
}
