// Sums of f32 whose terms may come in any order. Each element has a level, which
// gives its unit, and the sums of its terms' three digits of 16 bits in that unit.
// All start at zero. So does a sum with the level -3, whatever its digits hold.
#pragma once
!Floats = tensor<?x?xf32>
!Levels = tensor<?x?xi8>
!Digits = tensor<?x?xi32>
#each = affine_map<(m, n) -> (m, n)>

#define ROWS {mc2.shard = 0}
#define STATE                                                                  \
  %level: !Levels ROWS, %high: !Digits ROWS, %middle: !Digits ROWS,            \
  %low: !Digits ROWS
#define STATE_TYPES !Levels, !Digits, !Digits, !Digits
#define NEW_STATE                                                              \
  !Levels {mc2.shard = 0, mc2.overwrites = "level"},                           \
  !Digits {mc2.shard = 0, mc2.overwrites = "high"},                            \
  !Digits {mc2.shard = 0, mc2.overwrites = "middle"},                          \
  !Digits {mc2.shard = 0, mc2.overwrites = "low"}
#define ON_EACH                                                                \
  {indexing_maps = [#each, #each, #each, #each, #each],                        \
   iterator_types = ["parallel", "parallel"]}
// At this level no finite term has a digit. `high` counts the terms that are
// +inf or NaN, and `middle` those that are -inf or NaN.
#define NOT_FINITE 18

// Digits are summed apart, so dropping the lowest sum is the same as having
// cut each term short in the first place.
func.func private @raise(%own: i8, %least: i32, %h: i32, %m: i32, %l: i32)
    -> (i32, i32, i32, i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %old = arith.extsi %own : i8 to i32
  %new = arith.maxsi %old, %least : i32
  %rise = arith.subi %new, %old : i32
  %stays = arith.cmpi eq, %rise, %zero : i32
  %by_one = arith.cmpi eq, %rise, %one : i32
  %by_two = arith.cmpi eq, %rise, %two : i32
  %high = arith.select %stays, %h, %zero : i32
  %h_down = arith.select %by_one, %h, %zero : i32
  %middle = arith.select %stays, %m, %h_down : i32
  %h_twice = arith.select %by_two, %h, %zero : i32
  %m_down = arith.select %by_one, %m, %h_twice : i32
  %low = arith.select %stays, %l, %m_down : i32
  return %new, %high, %middle, %low : i32, i32, i32, i32
}

// The lowest level at which three digits hold a number with this exponent field.
func.func private @level_of(%field: i32) -> i32 {
  %all = arith.constant 255 : i32
  %least = arith.constant 10 : i32
  %log_digit = arith.constant 4 : i32
  %not_finite = arith.constant NOT_FINITE : i32
  %bounded = arith.maxsi %field, %least : i32
  %above = arith.subi %bounded, %least : i32
  %finite = arith.shrui %above, %log_digit : i32
  %is_special = arith.cmpi eq, %field, %all : i32
  %level = arith.select %is_special, %not_finite, %finite : i32
  return %level : i32
}

// The three digits of a magnitude, cut towards zero. A shift by a negative count,
// or by 32 or more, leaves nothing.
func.func private @digits_of(%bits: i32, %field: i32, %level: i32)
    -> (i32, i32, i32) {
  %one = arith.constant 1 : i32
  %log_digit = arith.constant 4 : i32
  %field_width = arith.constant 8 : i32
  %digit = arith.constant 16 : i32
  %first_top = arith.constant 25 : i32
  %last_bit = arith.constant 31 : i32
  %digit_mask = arith.constant 0xFFFF : i32
  %is_normal = arith.minsi %field, %one : i32
  %leading = arith.shli %is_normal, %last_bit : i32
  %fraction = arith.shli %bits, %field_width : i32
  %significand = arith.ori %leading, %fraction : i32

  // It begins so many places below the top of the highest digit.
  %steps = arith.shli %level, %log_digit : i32
  %top = arith.addi %steps, %first_top : i32
  %exponent = arith.maxsi %field, %one : i32
  %depth = arith.subi %top, %exponent : i32
  %upper = arith.shrui %significand, %depth : i32
  %high = arith.shrui %upper, %digit : i32
  %middle = arith.andi %upper, %digit_mask : i32
  %left = arith.subi %digit, %depth : i32
  %right = arith.subi %depth, %digit : i32
  %if_shallow = arith.shli %significand, %left : i32
  %if_deep = arith.shrui %significand, %right : i32
  %lower = arith.ori %if_shallow, %if_deep : i32
  %low = arith.andi %lower, %digit_mask : i32
  return %high, %middle, %low : i32, i32, i32
}

// `sign` is 0, or -1 to subtract.
func.func private @add_digit(%sum: i32, %digit: i32, %sign: i32) -> i32 {
  %flipped = arith.xori %digit, %sign : i32
  %signed = arith.subi %flipped, %sign : i32
  %y = arith.addi %sum, %signed : i32
  return %y : i32
}

func.func private @add(%term: f32, %own: i8, %h: i32, %m: i32, %l: i32)
    -> (i8, i32, i32, i32) {
  %places = arith.constant 23 : i32
  %last_bit = arith.constant 31 : i32
  %all = arith.constant 255 : i32
  %bits = arith.bitcast %term : f32 to i32
  %sign = arith.shrsi %bits, %last_bit : i32
  %shifted = arith.shrui %bits, %places : i32
  %field = arith.andi %shifted, %all : i32
  %least = func.call @level_of(%field) : (i32) -> i32
  %new:4 = func.call @raise(%own, %least, %h, %m, %l)
      : (i8, i32, i32, i32, i32) -> (i32, i32, i32, i32)
  %digits:3 = func.call @digits_of(%bits, %field, %new#0)
      : (i32, i32, i32) -> (i32, i32, i32)

  %infinity = arith.constant 0x7F800000 : f32
  %minus_infinity = arith.constant 0xFF800000 : f32
  %is_up = arith.cmpf ueq, %term, %infinity : f32
  %is_down = arith.cmpf ueq, %term, %minus_infinity : f32
  %up = arith.extui %is_up : i1 to i32
  %down = arith.extui %is_down : i1 to i32
  %with_up = arith.addi %new#1, %up : i32
  %with_down = arith.addi %new#2, %down : i32
  %high = func.call @add_digit(%with_up, %digits#0, %sign) : (i32, i32, i32) -> i32
  %middle = func.call @add_digit(%with_down, %digits#1, %sign)
      : (i32, i32, i32) -> i32
  %low = func.call @add_digit(%new#3, %digits#2, %sign) : (i32, i32, i32) -> i32
  %byte = arith.trunci %new#0 : i32 to i8
  return %byte, %high, %middle, %low : i8, i32, i32, i32
}

#define ADD(term)                                                              \
  %new:4 = func.call @add(term, %own, %h, %m, %l)                              \
      : (f32, i8, i32, i32, i32) -> (i8, i32, i32, i32)                        \
  linalg.yield %new#0, %new#1, %new#2, %new#3 : i8, i32, i32, i32

#define MULTIPLY_TRANSPOSED                                                    \
  %c0 = arith.constant 0 : index                                               \
  %c1 = arith.constant 1 : index                                               \
  %tokens = tensor.dim %a, %c0 : !Matrix                                       \
  %n = tensor.dim %a, %c1 : !Matrix                                            \
  %k = tensor.dim %b, %c1 : !Matrix                                            \
  %upright = tensor.empty(%n, %tokens) : !Matrix                               \
  %lhs = linalg.transpose ins(%a : !Matrix) outs(%upright : !Matrix)           \
      permutation = [1, 0]                                                     \
  %product = mc2.matmul %lhs, %b : !Matrix, !Matrix -> !Matrix
