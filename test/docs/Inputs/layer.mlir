!X = tensor<?x400xf32>
!W = tensor<400x64xf32>
!Y = tensor<?x64xf32>

func.func @layer(%comm: !mc2.comm, %x: !X {mc2.shard = 1}, %w: !W {mc2.shard = 0}) -> !Y {
  %y = mc2.matmul_all_reduce %x, %w across(%comm) : !X, !W -> !Y
  return %y : !Y
}
