// Sums of f32 whose terms may come in any order. Each element has a level, which
// gives its unit, and the sums of its terms' three digits of 16 bits in that unit.
// All start at zero. On several ranks, each takes some rows.
!Floats = tensor<?x?xf32>
!Levels = tensor<?x?xi8>
!Digits = tensor<?x?xi32>
#each = affine_map<(m, n) -> (m, n)>

// A second run would add to what the first has written.
#undef AICORE_EXCEPTION_RESTART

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

// The whole part of x, and the rest of it moved up by a digit. Both are exact.
func.func private @take_digit(%x: f32) -> (i32, f32) {
  %base = arith.constant 65536.0 : f32
  %digit = arith.fptosi %x : f32 to i32
  %whole = arith.sitofp %digit : i32 to f32
  %fraction = arith.subf %x, %whole : f32
  %rest = arith.mulf %fraction, %base : f32
  return %digit, %rest : i32, f32
}

// The lowest level at which three digits hold x.
func.func private @level_of(%x: f32) -> i32 {
  %places = arith.constant 23 : i32
  %all = arith.constant 255 : i32
  %least = arith.constant 10 : i32
  %log_digit = arith.constant 4 : i32
  %not_finite = arith.constant NOT_FINITE : i32
  %bits = arith.bitcast %x : f32 to i32
  %shifted = arith.shrui %bits, %places : i32
  %field = arith.andi %shifted, %all : i32
  %bounded = arith.maxsi %field, %least : i32
  %above = arith.subi %bounded, %least : i32
  %finite = arith.shrui %above, %log_digit : i32
  %is_special = arith.cmpi eq, %field, %all : i32
  %level = arith.select %is_special, %not_finite, %finite : i32
  return %level : i32
}

func.func @binned_add(%x: !Floats ROWS, STATE) -> (NEW_STATE) {
  %y:4 = linalg.generic ON_EACH ins(%x : !Floats)
      outs(%level, %high, %middle, %low : STATE_TYPES) {
  ^bb0(%term: f32, %own: i8, %h: i32, %m: i32, %l: i32):
    %zero = arith.constant 0.0 : f32
    %infinity = arith.constant 0x7F800000 : f32
    %minus_infinity = arith.constant 0xFF800000 : f32
    %not_finite = arith.constant NOT_FINITE : i32
    %slope = arith.constant -16 : i32
    %offset = arith.constant 117 : i32
    %least = func.call @level_of(%term) : (f32) -> i32
    %new:4 = func.call @raise(%own, %least, %h, %m, %l)
        : (i8, i32, i32, i32, i32) -> (i32, i32, i32, i32)

    %scale = func.call @power(%new#0, %slope, %offset) : (i32, i32, i32) -> f32
    %product = arith.mulf %term, %scale : f32
    %is_finite = arith.cmpi slt, %new#0, %not_finite : i32
    %scaled = arith.select %is_finite, %product, %zero : f32
    %first:2 = func.call @take_digit(%scaled) : (f32) -> (i32, f32)
    %second:2 = func.call @take_digit(%first#1) : (f32) -> (i32, f32)
    %third = arith.fptosi %second#1 : f32 to i32

    %is_up = arith.cmpf ueq, %term, %infinity : f32
    %is_down = arith.cmpf ueq, %term, %minus_infinity : f32
    %up = arith.extui %is_up : i1 to i32
    %down = arith.extui %is_down : i1 to i32
    %for_high = arith.addi %first#0, %up : i32
    %for_middle = arith.addi %second#0, %down : i32
    %h_sum = arith.addi %new#1, %for_high : i32
    %m_sum = arith.addi %new#2, %for_middle : i32
    %l_sum = arith.addi %new#3, %third : i32
    %byte = arith.trunci %new#0 : i32 to i8
    linalg.yield %byte, %h_sum, %m_sum, %l_sum : i8, i32, i32, i32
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

func.func @binned_round(STATE) -> (!Floats ROWS) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %level, %c0 : !Levels
  %columns = tensor.dim %level, %c1 : !Levels
  %room = tensor.empty(%rows, %columns) : !Floats
  %y = linalg.generic ON_EACH ins(%level, %high, %middle, %low : STATE_TYPES)
      outs(%room : !Floats) {
  ^bb0(%own: i8, %h: i32, %m: i32, %l: i32, %unused: f32):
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
    %wide = arith.extsi %own : i8 to i32
    %root = func.call @power(%wide, %slope, %offset) : (i32, i32, i32) -> f32
    %other_root = arith.mulf %root, %two : f32
    %halfway = arith.mulf %units, %root : f32
    %finite = arith.mulf %halfway, %other_root : f32

    %none = arith.constant 0 : i32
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
    linalg.yield %sum : f32
  } -> !Floats
  return %y : !Floats
}
