// A row-parallel layer whose result goes through a function from cap.cpp.
!T = DTYPE
!Matrix = tensor<?x?x!T>

func.func private @softCap(!Matrix) -> !Matrix

func.func @capped_layer(%comm: !mc2.comm, %x: !Matrix {mc2.shard = 1},
                        %w: !Matrix {mc2.shard = 0}) -> !Matrix {
  %sum = mc2.matmul_all_reduce %x, %w across(%comm) : !Matrix, !Matrix -> !Matrix
  %y = call @softCap(%sum) : (!Matrix) -> !Matrix
  return %y : !Matrix
}
