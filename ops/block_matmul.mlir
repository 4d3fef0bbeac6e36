// A matmul of int8 or int4 weights, for which x is quantised in blocks too.
// See mc2.block_matmul.
#include "types.inc"
!BlockCodes = tensor<?x?x?xi8>
!BlockScales = tensor<?x?x16xf16>
!Panels = tensor<?x16x!T>
!Result = tensor<?x?x16x!T>

func.func @block_matmul(
    %x: !Matrix {mc2.batch = 0},
    %codes: !BlockCodes {mc2.shard = 0},
    %scales: !BlockScales {mc2.shard = 0},
    %bias: !Panels {mc2.shard = 0, OPTIONAL_TERM}) -> (!Result {mc2.shard = 1}) {
  %y = mc2.block_matmul %x, %codes, %scales, %bias
      : !Matrix, !BlockCodes, !BlockScales, !Panels -> !Result
  return %y : !Result
}
