// Of each row. On several ranks, each takes some rows.
#include "types.inc"

func.func @sum(%x: !Matrix {mc2.shard = 0}) -> (!Vector {mc2.shard = 0}) {
  %y = mc2.sum %x : !Matrix -> !Vector
  return %y : !Vector
}
