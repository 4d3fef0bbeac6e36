// No result here is marked mc2.shard. Only the last one is whole.
!M = tensor<?x?xf32>

func.func @columns(%x: !M, %w: !M {mc2.shard = 1}) -> !M {
  %y = mc2.matmul %x, %w : !M, !M -> !M
  return %y : !M
}

func.func @terms(%x: !M {mc2.shard = 1}, %w: !M {mc2.shard = 0}) -> !M {
  %y = mc2.matmul %x, %w {mc2.meant} : !M, !M -> !M
  return %y : !M
}

func.func @scattered(%comm: !mc2.comm, %x: !M {mc2.shard = 1},
                     %w: !M {mc2.shard = 0}) -> !M {
  %y = mc2.matmul_reduce_scatter %x, %w across(%comm) : !M, !M -> !M
  return %y : !M
}

func.func @gathered_columns(%comm: !mc2.comm, %x: !M {mc2.shard = 0},
                            %w: !M {mc2.shard = 1}) -> !M {
  %y = mc2.all_gather_matmul %x, %w across(%comm) : !M, !M -> !M
  return %y : !M
}

func.func @summed(%comm: !mc2.comm, %x: !M {mc2.shard = 0}, %w: !M) -> !M {
  %sum = mc2.all_reduce %x across(%comm) : !M -> !M
  %y = mc2.matmul %sum, %w : !M, !M -> !M
  return %y : !M
}
