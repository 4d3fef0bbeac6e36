// The results are f32, so that no rounding hides a bit of the sums.
#define MC2_SKIP_F32 1
!T = DTYPE
!Matrix = tensor<?x?x!T>
!Sums = tensor<?x?xf32>

func.func @sums(%comm: !mc2.comm, %x: !Matrix {mc2.shard = 1}, %w: !Matrix {mc2.shard = 0}) -> !Sums {
  %y = mc2.matmul_all_reduce %x, %w order(#mc2.tensor_cores) across(%comm) : !Matrix, !Matrix -> !Sums
  return %y : !Sums
}

func.func @transposed(%x: tensor<?x?x?x!T> {mc2.batch = 0}, %w: !Matrix) -> tensor<?x?x?xf32> {
  %y = mc2.matmul %x, %w transposed order(#mc2.tensor_cores)
      : tensor<?x?x?x!T>, !Matrix -> tensor<?x?x?xf32>
  return %y : tensor<?x?x?xf32>
}
