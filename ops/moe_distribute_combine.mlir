// Brings the experts' rows home, and gives each token their weighted sum.
#include "types.inc"

func.func @moe_distribute_combine(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.batch = 0},
    %ids: !Table {mc2.batch = 0},
    %weights: !Wide,
    %by_source: !Table,
    ACTIVE,
    %shared: !Matrix {OPTIONAL_TERM}) -> !Matrix {
  %y = mc2.combine %x CHOICES counts(%by_source : !Table)
      weights(%weights : !Wide) shared(%shared : !Matrix) across(%comm)
      : !Matrix -> !Matrix
  return %y : !Matrix
}
