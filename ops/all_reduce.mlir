// Every rank gets the sum of all ranks' x.
#include "types.inc"

func.func @all_reduce(%comm: !mc2.comm, %x: !Matrix {mc2.shard = 0})
    -> !Matrix {
  %y = mc2.all_reduce %x across(%comm) : !Matrix -> !Matrix
  return %y : !Matrix
}
