// See mc2.attention. Without a scale, which NaN stands for, it is 1 / sqrt(d).
#include "types.inc"
!Heads = tensor<?x?x?x?x!T>
!Keep = tensor<?x?x?x?xi1>

func.func @attention(
    %q: !Heads {mc2.batch = 0, mc2.sequence = 2},
    %k: !Heads {mc2.sequence = 2},
    %v: !Heads,
    %scale: f32 {mc2.default = 0x7FC00000 : f32},
    %causal: i1 {mc2.default = false},
    %lengths: tensor<?xi64> {mc2.default = -1},
    %positions: tensor<?x?xi64> {mc2.default = 0x7FFFFFFFFFFFFFFF},
    %mask: !Heads {OPTIONAL_TERM},
    %keep: !Keep {mc2.default = true}) -> !Heads {
  %last = arith.constant 3 : index
  %size = tensor.dim %q, %last : !Heads
  %whole = arith.index_cast %size : index to i32
  %d = arith.sitofp %whole : i32 to f32
  %usual = math.rsqrt %d : f32
  %isUnset = math.isnan %scale : f32
  %factor = arith.select %isUnset, %usual, %scale : f32
  %y = mc2.attention %q, %k, %v scale(%factor) causal(%causal)
      lengths(%lengths : tensor<?xi64>) positions(%positions : tensor<?x?xi64>)
      mask(%mask : !Heads) keep(%keep : !Keep) : !Heads, !Heads, !Heads -> !Heads
  return %y : !Heads
}
