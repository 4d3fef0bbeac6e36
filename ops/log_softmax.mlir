// Along each row. On several ranks, each takes some rows.
#include "types.inc"

func.func @log_softmax(%x: !Matrix {mc2.shard = 0}) -> (!Matrix {mc2.shard = 0}) {
  %y = mc2.log_softmax %x : !Matrix
  return %y : !Matrix
}
