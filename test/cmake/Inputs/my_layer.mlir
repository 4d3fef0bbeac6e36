#include "element.inc"
!X = tensor<?x?x!T>
!W = tensor<? x COLUMNS x !T>

func.func @my_layer(%comm: !mc2.comm, %x: !X, %w: !W) -> !W {
  %y = mc2.matmul_all_reduce %x, %w across(%comm) : !X, !W -> !W
  return %y : !W
}
