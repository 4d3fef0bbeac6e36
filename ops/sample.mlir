// Draws each request's next token. See mc2.sample.
#include "types.inc"
!Integers = tensor<?xi64>
!Floats = tensor<?xf32>

func.func @sample(
    %logits: !Matrix,
    %seeds: !Integers,
    %positions: !Integers,
    %temperature: !Floats {mc2.default = 1.0},
    %top_k: !Integers {mc2.default = 0},
    %top_p: !Floats {mc2.default = 1.0}) -> !Integers {
  %y = mc2.sample %logits seeds(%seeds : !Integers)
      positions(%positions : !Integers) temperature(%temperature : !Floats)
      top_k(%top_k : !Integers) top_p(%top_p : !Floats) : !Matrix -> !Integers
  return %y : !Integers
}
