// Of each row. Each square is rounded, as if it had been stored.
#include "backward.inc"

func.func @sum_of_squares(%x: TOKENS) -> !Vector {
  %squares = arith.mulf %x, %x : !Matrix
  %y = func.call @sum_rows(%squares) : (!Matrix) -> !Vector
  return %y : !Vector
}
