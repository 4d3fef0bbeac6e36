// Along each row. On several ranks, each takes some rows.
#include "types.inc"

func.func @softmax(%x: !Matrix {mc2.shard = 0}) -> (!Matrix {mc2.shard = 0}) {
  %y = mc2.softmax %x : !Matrix
  return %y : !Matrix
}
