// Widens an element within a body. `arith.extf` would refuse an f32.
#pragma once
#include "types.inc"
#define PASTE(prefix, type) prefix##type
#define FOR_TYPE(prefix, type) PASTE(prefix, type)
#define IS_WIDE_f32 1

func.func private @widen(%x: !T) -> f32 {
#if FOR_TYPE(IS_WIDE_, DTYPE)
  return %x : f32
#else
  %y = arith.extf %x : !T to f32
  return %y : f32
#endif
}
#define WIDEN(x) func.call @widen(x) : (!T) -> f32
