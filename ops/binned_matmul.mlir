// Adds the product of a's transpose and b to a binned sum, without storing it.
// That is a weight's gradient, if the rows of both are a sample's tokens.
#include "binned.inc"
#include "widen.inc"

// A second run would add to what the first has written.
#undef AICORE_EXCEPTION_RESTART

func.func @binned_matmul(%a: !Matrix {mc2.shard = 1, mc2.batch = []},
                         %b: !Matrix, STATE) -> (NEW_STATE) {
  MULTIPLY_TRANSPOSED
  %y:4 = linalg.generic ON_EACH ins(%product : !Matrix)
      outs(%level, %high, %middle, %low : STATE_TYPES) {
  ^bb0(%narrow: !T, %own: i8, %h: i32, %m: i32, %l: i32):
    %term = WIDEN(%narrow)
    ADD(%term)
  } -> (STATE_TYPES)
  return %y#0, %y#1, %y#2, %y#3 : STATE_TYPES
}
