// Between f32 and the 16-bit floats.
#define MC2_SKIP_F32 1
#include "types.inc"

func.func @to_f32(%x: !Matrix {mc2.shard = 0}) -> (!Wide {mc2.shard = 0}) {
  %y = arith.extf %x : !Matrix to !Wide
  return %y : !Wide
}

func.func @from_f32(%x: !Wide {mc2.shard = 0}) -> (!Matrix {mc2.shard = 0}) {
  %y = arith.truncf %x : !Wide to !Matrix
  return %y : !Matrix
}
