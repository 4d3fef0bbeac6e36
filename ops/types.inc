// Shared by the bundled ops, which are compiled once for each DTYPE.
#pragma once
!T = DTYPE
!Vector = tensor<?x!T>
!Matrix = tensor<?x?x!T>

// A term that is left out is -0: adding it changes no bit of any sum.
#define OPTIONAL_TERM mc2.default = -0.0
#define OPTIONAL_FACTOR mc2.default = 1.0

// For quantised weights.
!Codes = tensor<?x?xi8>
#define GROUPS %group: i64 {mc2.default = 0}, %first_row: i64 {mc2.default = 0}
#define DEQUANTIZE                                                             \
  %weights = mc2.dequantize %w, %scale, %offset group(%group, %first_row)      \
      : !Codes, !Matrix, !Matrix -> !Matrix
