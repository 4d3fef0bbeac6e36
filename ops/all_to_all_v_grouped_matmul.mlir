// Rows go to their experts, and are multiplied there.
#include "types.inc"

#define ARGUMENTS                                                              \
  %comm: !mc2.comm, %x: !Matrix {mc2.batch = 0}, %w: !Experts,                 \
  %by_expert: !Counts, %by_source: !Table
#define EXCHANGED !Matrix {mc2.name = "exchanged", mc2.optional}
#define SEND_AND_MULTIPLY                                                      \
  %rows = mc2.all_to_all_v to_experts %x COUNTS across(%comm)                  \
      : !Matrix -> !Matrix                                                     \
  %y = mc2.grouped_matmul %rows, %w counts(%by_source : !Table)                \
      : !Matrix, !Experts -> !Matrix

func.func @all_to_all_v_grouped_matmul(ARGUMENTS) -> (!Matrix, EXCHANGED) {
  SEND_AND_MULTIPLY
  return %y, %rows : !Matrix, !Matrix
}

func.func @all_to_all_v_grouped_matmul_shared(ARGUMENTS, SHARED_ARGUMENTS)
    -> (!Matrix, SHARED_RESULT, EXCHANGED) {
  SEND_AND_MULTIPLY
  SHARED_EXPERT
  return %y, %shared, %rows : !Matrix, !Matrix, !Matrix
}
