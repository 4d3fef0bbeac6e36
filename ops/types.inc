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

// For products of int8.
!Scales = tensor<?xf32>
!Sums = tensor<?xi32>
#define INT8_OPERANDS(tokens)                                                  \
  scale(%scale : !Scales) token_scale(tokens : !Scales) bias(%bias : !Sums)
!Wide = tensor<?x?xf32>
#define ADD_RESIDUAL                                                           \
  %term = linalg.copy ins(%residual : !Matrix) outs(%sum : !Wide) -> !Wide     \
  %total = arith.addf %sum, %term : !Wide                                      \
  %y = linalg.copy ins(%total : !Wide) outs(%residual : !Matrix) -> !Matrix

// For experts.
!Experts = tensor<?x?x?x!T>
!Counts = tensor<?xi64>
!Table = tensor<?x?xi64>
!Flags = tensor<?xi1>
#define ACTIVE %active: !Flags {mc2.default = true}
#define CHOICES ids(%ids : !Table) active(%active : !Flags)
#define COUNTS by_expert(%by_expert : !Counts) by_source(%by_source : !Table)
#define SHARED_ARGUMENTS %shared_x: !Matrix {mc2.batch = 0}, %shared_w: !Matrix
#define SHARED_RESULT !Matrix {mc2.name = "shared_y"}
#define SHARED_EXPERT                                                          \
  %shared = mc2.matmul %shared_x, %shared_w : !Matrix, !Matrix -> !Matrix
