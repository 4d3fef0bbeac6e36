// The math routines, on each element. On several ranks, each takes some rows.
#include "types.inc"
#define ROWS !Matrix {mc2.shard = 0}

func.func @silu(%x: ROWS) -> (ROWS) {
  %y = mc2.math silu %x : !Matrix
  return %y : !Matrix
}

func.func @gelu(%x: ROWS) -> (ROWS) {
  %y = mc2.math gelu %x : !Matrix
  return %y : !Matrix
}

func.func @gelu_tanh(%x: ROWS) -> (ROWS) {
  %y = mc2.math gelu_tanh %x : !Matrix
  return %y : !Matrix
}

func.func @sigmoid(%x: ROWS) -> (ROWS) {
  %y = mc2.math sigmoid %x : !Matrix
  return %y : !Matrix
}

func.func @softplus(%x: ROWS) -> (ROWS) {
  %y = mc2.math softplus %x : !Matrix
  return %y : !Matrix
}

func.func @exp(%x: ROWS) -> (ROWS) {
  %y = mc2.math exp %x : !Matrix
  return %y : !Matrix
}

func.func @log(%x: ROWS) -> (ROWS) {
  %y = mc2.math log %x : !Matrix
  return %y : !Matrix
}

func.func @tanh(%x: ROWS) -> (ROWS) {
  %y = mc2.math tanh %x : !Matrix
  return %y : !Matrix
}

func.func @erf(%x: ROWS) -> (ROWS) {
  %y = mc2.math erf %x : !Matrix
  return %y : !Matrix
}

func.func @sin(%x: ROWS) -> (ROWS) {
  %y = mc2.math sin %x : !Matrix
  return %y : !Matrix
}

func.func @cos(%x: ROWS) -> (ROWS) {
  %y = mc2.math cos %x : !Matrix
  return %y : !Matrix
}

func.func @log2(%x: ROWS) -> (ROWS) {
  %y = mc2.math log2 %x : !Matrix
  return %y : !Matrix
}

func.func @log1p(%x: ROWS) -> (ROWS) {
  %y = mc2.math log1p %x : !Matrix
  return %y : !Matrix
}

func.func @expm1(%x: ROWS) -> (ROWS) {
  %y = mc2.math expm1 %x : !Matrix
  return %y : !Matrix
}

func.func @sqrt(%x: ROWS) -> (ROWS) {
  %y = math.sqrt %x : !Matrix
  return %y : !Matrix
}

func.func @rsqrt(%x: ROWS) -> (ROWS) {
  %y = math.rsqrt %x : !Matrix
  return %y : !Matrix
}

func.func @pow(%x: ROWS, %exponent: ROWS) -> (ROWS) {
  %y = mc2.math pow %x, %exponent : !Matrix
  return %y : !Matrix
}
