// Shared by the ops of backward passes. They are in f32, and `g` is the gradient
// of the forward op's result.
#pragma once
!Vector = tensor<?xf32>
!Matrix = tensor<?x?xf32>
#each = affine_map<(m, n) -> (m, n)>
#row = affine_map<(m, n) -> (m)>
#column = affine_map<(m, n) -> (n)>
#define TOKENS !Matrix {mc2.batch = 0}
#define OF_X !Matrix {mc2.name = "of_x"}
#define MAPS(...)                                                              \
  {indexing_maps = [__VA_ARGS__], iterator_types = ["parallel", "parallel"]}

func.func private @zero_for_each_row(%x: !Matrix) -> !Vector {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : !Matrix
  %zeros = tensor.splat %zero[%rows] : !Vector
  return %zeros : !Vector
}

func.func private @sum_rows(%x: !Matrix) -> !Vector {
  %zeros = func.call @zero_for_each_row(%x) : (!Matrix) -> !Vector
  %sums = linalg.reduce {arith.addf} ins(%x : !Matrix) outs(%zeros : !Vector)
      dimensions = [1]
  return %sums : !Vector
}

// Repeats each row's value along the row.
func.func private @spread(%values: !Vector, %like: !Matrix) -> !Matrix {
  %y = linalg.broadcast ins(%values : !Vector) outs(%like : !Matrix)
      dimensions = [1]
  return %y : !Matrix
}

// Each row's sum, in all of its places.
func.func private @total(%x: !Matrix) -> !Matrix {
  %sums = func.call @sum_rows(%x) : (!Matrix) -> !Vector
  %y = func.call @spread(%sums, %x) : (!Vector, !Matrix) -> !Matrix
  return %y : !Matrix
}
