// Each run of rows has weights of its own.
#include "types.inc"

func.func @grouped_matmul(
    %x: !Matrix {mc2.batch = 0}, %w: !Experts, %counts: !Counts) -> !Matrix {
  %y = mc2.grouped_matmul %x, %w counts(%counts : !Counts)
      : !Matrix, !Experts -> !Matrix
  return %y : !Matrix
}
