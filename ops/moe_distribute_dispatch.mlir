// Sends each token to its experts, of which this rank holds `experts`.
#include "types.inc"

#define COUNT_TOKENS                                                           \
  %own = arith.index_cast %experts : i64 to index                              \
  %counts = mc2.count_tokens CHOICES experts(%own) across(%comm) : !Table
#define BY_SOURCE !Table {mc2.name = "by_source"}

func.func @moe_distribute_dispatch(
    %comm: !mc2.comm, %x: !Matrix {mc2.batch = 0}, %ids: !Table,
    %experts: i64, %room: i64, ACTIVE) -> (!Matrix, BY_SOURCE) {
  COUNT_TOKENS
  %rows = arith.index_cast %room : i64 to index
  %y = mc2.dispatch %x CHOICES counts(%counts : !Table) room(%rows)
      across(%comm) : !Matrix -> !Matrix
  return %y, %counts : !Matrix, !Table
}

// The counts alone: their sum is the room that is needed.
func.func @moe_count_tokens(
    %comm: !mc2.comm, %ids: !Table {mc2.batch = 0}, %experts: i64, ACTIVE)
    -> (BY_SOURCE) {
  COUNT_TOKENS
  return %counts : !Table
}
