// x is tokens x heads x d. Pair i turns by position / base^(2i / d).
#include "types.inc"
!Heads = tensor<?x?x?x!T>

func.func @rotary_embedding(
    %x: !Heads {mc2.shard = 1},
    %positions: tensor<?xi64>,
    %base: f32 {mc2.default = 10000.0}) -> (!Heads {mc2.shard = 1}) {
  %two = arith.constant 2 : index
  %size = tensor.dim %x, %two : !Heads
  %pairs = arith.divui %size, %two : index
  %frequencies = tensor.generate %pairs {
  ^bb0(%pair: index):
    %whole = arith.index_cast %pair : index to i32
    %all = arith.index_cast %pairs : index to i32
    %numerator = arith.sitofp %whole : i32 to f32
    %denominator = arith.sitofp %all : i32 to f32
    %exponent = arith.divf %numerator, %denominator : f32
    %period = math.powf %base, %exponent : f32
    %one = arith.constant 1.0 : f32
    %frequency = arith.divf %one, %period : f32
    tensor.yield %frequency : f32
  } : tensor<?xf32>
  %y = mc2.rotary %x, %positions, %frequencies
      : !Heads, tensor<?xi64>, tensor<?xf32>
  return %y : !Heads
}
