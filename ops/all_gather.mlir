// Every rank gets the rows of all ranks' x, in rank order.
#include "types.inc"

func.func @all_gather(%comm: !mc2.comm, %x: !Matrix {mc2.shard = 0})
    -> !Matrix {
  %y = mc2.all_gather %x across(%comm) : !Matrix -> !Matrix
  return %y : !Matrix
}
