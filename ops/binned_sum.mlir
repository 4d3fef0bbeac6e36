// See binned.inc. On several ranks, each takes some rows.
#include "binned.inc"

// A second run would add to what the first has written.
#undef AICORE_EXCEPTION_RESTART

func.func @binned_add(%x: !Floats ROWS, STATE) -> (NEW_STATE) {
  %y:4 = linalg.generic ON_EACH ins(%x : !Floats)
      outs(%level, %high, %middle, %low : STATE_TYPES) {
  ^bb0(%term: f32, %own: i8, %h: i32, %m: i32, %l: i32):
    ADD(%term)
  } -> (STATE_TYPES)
  return %y#0, %y#1, %y#2, %y#3 : STATE_TYPES
}

// Sums that have been raised to one level are joined by adding their digits.
func.func @binned_raise(%least: !Levels ROWS, STATE) -> (NEW_STATE) {
  %y:4 = linalg.generic ON_EACH ins(%least : !Levels)
      outs(%level, %high, %middle, %low : STATE_TYPES) {
  ^bb0(%wanted: i8, %own: i8, %h: i32, %m: i32, %l: i32):
    %wide = arith.extsi %wanted : i8 to i32
    %new:4 = func.call @raise(%own, %wide, %h, %m, %l)
        : (i8, i32, i32, i32, i32) -> (i32, i32, i32, i32)
    %byte = arith.trunci %new#0 : i32 to i8
    linalg.yield %byte, %new#1, %new#2, %new#3 : i8, i32, i32, i32
  } -> (STATE_TYPES)
  return %y#0, %y#1, %y#2, %y#3 : STATE_TYPES
}

// 2^(slope * level + offset), which must be a normal number.
func.func private @power(%level: i32, %slope: i32, %offset: i32) -> f32 {
  %bias = arith.constant 127 : i32
  %places = arith.constant 23 : i32
  %scaled = arith.muli %level, %slope : i32
  %exponent = arith.addi %scaled, %offset : i32
  %field = arith.addi %exponent, %bias : i32
  %bits = arith.shli %field, %places : i32
  %power = arith.bitcast %bits : i32 to f32
  return %power : f32
}

// The bits of the sum take the place of `high`, which saves a gradient's memory.
func.func @binned_round(STATE)
    -> (!Digits {mc2.shard = 0, mc2.overwrites = "high"}) {
  %y = linalg.generic {indexing_maps = [#each, #each, #each, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%level, %middle, %low : !Levels, !Digits, !Digits)
      outs(%high : !Digits) {
  ^bb0(%own: i8, %m: i32, %l: i32, %h: i32):
    %digit = arith.constant 16 : i64
    %h_wide = arith.extsi %h : i32 to i64
    %m_wide = arith.extsi %m : i32 to i64
    %l_wide = arith.extsi %l : i32 to i64
    %h_up = arith.shli %h_wide, %digit : i64
    %upper = arith.addi %h_up, %m_wide : i64
    %upper_up = arith.shli %upper, %digit : i64
    %total = arith.addi %upper_up, %l_wide : i64
    %units = arith.sitofp %total : i64 to f32

    // The unit may be subnormal, so it is applied in two halves. A subnormal
    // result has so few units that nothing was rounded.
    %slope = arith.constant 8 : i32
    %offset = arith.constant -75 : i32
    %two = arith.constant 2.0 : f32
    %none = arith.constant 0 : i32
    %signed = arith.extsi %own : i8 to i32
    %wide = arith.maxsi %signed, %none : i32
    %root = func.call @power(%wide, %slope, %offset) : (i32, i32, i32) -> f32
    %other_root = arith.mulf %root, %two : f32
    %halfway = arith.mulf %units, %root : f32
    %finite = arith.mulf %halfway, %other_root : f32

    %not_finite = arith.constant NOT_FINITE : i32
    %zero = arith.constant 0.0 : f32
    %infinity = arith.constant 0x7F800000 : f32
    %has_up = arith.cmpi ne, %h, %none : i32
    %has_down = arith.cmpi ne, %m, %none : i32
    %up = arith.select %has_up, %infinity, %zero : f32
    %down = arith.select %has_down, %infinity, %zero : f32
    %special = arith.subf %up, %down : f32
    %is_finite = arith.cmpi slt, %wide, %not_finite : i32
    %sum = arith.select %is_finite, %finite, %special : f32
    %is_empty = arith.cmpi slt, %signed, %none : i32
    %value = arith.select %is_empty, %zero, %sum : f32
    %nan = arith.constant 0x7FC00000 : i32
    %is_nan = math.isnan %value : f32
    %own_bits = arith.bitcast %value : f32 to i32
    %bits = arith.select %is_nan, %nan, %own_bits : i32
    linalg.yield %bits : i32
  } -> !Digits
  return %y : !Digits
}
