!V = tensor<?xf32>
!M = tensor<?x?xf32>
!B = tensor<?x?x?xf32>

func.func @transposed(%comm: !mc2.comm, %x: !M {mc2.shard = 1},
                      %w: !M {mc2.shard = 1}) -> !M {
  %y = mc2.matmul_all_reduce %x, %w transposed across(%comm) : !M, !M -> !M
  return %y : !M
}

func.func @fixed(%x: tensor<14x300xf32>, %w: tensor<300x70xf32>)
    -> tensor<14x70xf32> {
  %y = mc2.matmul %x, %w
      : tensor<14x300xf32>, tensor<300x70xf32> -> tensor<14x70xf32>
  return %y : tensor<14x70xf32>
}

func.func @batched_scatter(%comm: !mc2.comm, %x: !B {mc2.shard = 2},
                           %w: !M {mc2.shard = 0}, %residual: !B {mc2.shard = 0})
    -> (!B {mc2.shard = 0}) {
  %y = mc2.matmul_reduce_scatter %x, %w residual(%residual : !B) across(%comm)
      : !B, !M -> !B
  return %y : !B
}

func.func @batched_gather(%comm: !mc2.comm, %x: !B {mc2.shard = 0},
                          %w: !M {mc2.shard = 0})
    -> (!B {mc2.shard = 2}, !B {mc2.name = "gathered"}) {
  %y, %all = mc2.all_gather_matmul %x, %w transposed across(%comm)
      : !B, !M -> !B, !B
  return %y, %all : !B, !B
}

// A sequence-parallel pair of layers.
func.func @two_layers(%comm: !mc2.comm, %x: !M {mc2.shard = 0},
                      %up: !M {mc2.shard = 1}, %down: !M {mc2.shard = 0})
    -> (!M {mc2.shard = 0}) {
  %hidden = mc2.all_gather_matmul %x, %up across(%comm) : !M, !M -> !M
  %y = mc2.matmul_reduce_scatter %hidden, %down across(%comm) : !M, !M -> !M
  return %y : !M
}

func.func @vector_sum(%comm: !mc2.comm, %x: !V {mc2.shard = 0}) -> !V {
  %share = mc2.reduce_scatter %x across(%comm) : !V -> !V
  %y = mc2.all_gather %share across(%comm) : !V -> !V
  return %y : !V
}
