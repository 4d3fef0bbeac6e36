// What CANN's operators need of element-wise ops, beyond the math routines.
!Wide = tensor<?x?xf32>
#define ROWS !Wide {mc2.shard = 0}

func.func @add(%x: ROWS, %term: ROWS) -> (ROWS) {
  %y = arith.addf %x, %term : !Wide
  return %y : !Wide
}

func.func @relu(%x: ROWS) -> (ROWS) {
  %zero = arith.constant 0.0 : f32
  %zeros = linalg.fill ins(%zero : f32) outs(%x : !Wide) -> !Wide
  %y = arith.maximumf %x, %zeros : !Wide
  return %y : !Wide
}

// x * sigmoid(1.702 x)
func.func @fast_gelu(%x: ROWS) -> (ROWS) {
  %slope = arith.constant 1.702 : f32
  %slopes = linalg.fill ins(%slope : f32) outs(%x : !Wide) -> !Wide
  %steep = arith.mulf %x, %slopes : !Wide
  %gate = mc2.math sigmoid %steep : !Wide
  %y = arith.mulf %x, %gate : !Wide
  return %y : !Wide
}
