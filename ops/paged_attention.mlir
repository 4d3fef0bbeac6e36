// Writes the new tokens' keys and values to their caches, and then attends to
// those. See mc2.attention and mc2.write_cache. Without a scale, which NaN
// stands for, it is 1 / sqrt(d).
#include "types.inc"
!Heads = tensor<?x?x?x?x!T>

// An op that works in place cannot run twice.
#undef AICORE_EXCEPTION_RESTART

#define PLACES table(%table : !Table) requests(%requests : tensor<?xi64>)      \
               positions(%positions : !Table)

func.func @paged_attention(
    %q: !Heads {mc2.batch = 0, mc2.sequence = 2}, %k: !Heads, %v: !Heads,
    %keys: !Heads, %values: !Heads,
    %table: !Table, %requests: tensor<?xi64>, %positions: !Table,
    %scale: f32 {mc2.default = 0x7FC00000 : f32},
    %window: i64 {mc2.default = 0})
    -> (!Heads, !Heads {mc2.name = "all_keys", mc2.overwrites = "keys"},
        !Heads {mc2.name = "all_values", mc2.overwrites = "values"}) {
  %last = arith.constant 3 : index
  %size = tensor.dim %q, %last : !Heads
  %whole = arith.index_cast %size : index to i32
  %d = arith.sitofp %whole : i32 to f32
  %usual = math.rsqrt %d : f32
  %isUnset = math.isnan %scale : f32
  %factor = arith.select %isUnset, %usual, %scale : f32
  %allKeys = mc2.write_cache %k into %keys PLACES : !Heads, !Heads
  %allValues = mc2.write_cache %v into %values PLACES : !Heads, !Heads
  %y = mc2.attention %q, %allKeys, %allValues scale(%factor) window(%window) PLACES
      : !Heads, !Heads, !Heads -> !Heads
  return %y, %allKeys, %allValues : !Heads, !Heads, !Heads
}
