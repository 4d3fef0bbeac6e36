// Each rank gets its share of the rows of the sum of all ranks' x.
#include "types.inc"

func.func @reduce_scatter(%comm: !mc2.comm, %x: !Matrix {mc2.shard = 0})
    -> (!Matrix {mc2.shard = 0}) {
  %y = mc2.reduce_scatter %x across(%comm) : !Matrix -> !Matrix
  return %y : !Matrix
}
