// The experts multiply their rows, which then go home.
#include "types.inc"

#define ARGUMENTS                                                              \
  %comm: !mc2.comm, %x: !Matrix {mc2.batch = 0}, %w: !Experts,                 \
  %by_expert: !Counts, %by_source: !Table
#define MULTIPLY_AND_SEND                                                      \
  %rows = mc2.grouped_matmul %x, %w counts(%by_source : !Table)                \
      : !Matrix, !Experts -> !Matrix                                           \
  %y = mc2.all_to_all_v from_experts %rows COUNTS across(%comm)                \
      : !Matrix -> !Matrix

func.func @grouped_matmul_all_to_all_v(ARGUMENTS) -> !Matrix {
  MULTIPLY_AND_SEND
  return %y : !Matrix
}

func.func @grouped_matmul_all_to_all_v_shared(ARGUMENTS, SHARED_ARGUMENTS)
    -> (!Matrix, SHARED_RESULT) {
  MULTIPLY_AND_SEND
  SHARED_EXPERT
  return %y, %shared : !Matrix, !Matrix
}
