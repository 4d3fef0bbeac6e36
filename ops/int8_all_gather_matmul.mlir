// all_gather_matmul on int8 activations and weights. Rows bring their scales.
#include "types.inc"

func.func @int8_all_gather_matmul(
    %comm: !mc2.comm,
    %x: !Codes {mc2.shard = 0, mc2.batch = 0},
    %w: !Codes {mc2.shard = 1},
    %scale: !Scales {mc2.shard = 0},
    %token_scale: !Scales {mc2.shard = 0, OPTIONAL_FACTOR},
    %bias: !Sums {mc2.shard = 0, mc2.default = 0},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1}, !Codes {mc2.name = "gathered", mc2.optional}) {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !Codes
  %scales = tensor.dim %token_scale, %c0 : !Scales
  %match = arith.cmpi eq, %rows, %scales : index
  cf.assert %match, "each row needs one scale"
  %all_scales = mc2.all_gather %token_scale across(%comm) : !Scales -> !Scales
  %gathered = mc2.all_gather %x across(%comm) : !Codes -> !Codes
  %y = mc2.int8_matmul %gathered, %w INT8_OPERANDS(%all_scales)
      residual(%residual : !Matrix) : !Codes, !Codes -> !Matrix
  return %y, %gathered : !Matrix, !Codes
}
