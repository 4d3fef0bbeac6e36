!Row = tensor<?xf32>

// x += term * step * times
func.func @add_steps(%x: !Row {mc2.batch = 0}, %term: !Row {mc2.default = 1.0 : f32},
                     %step: f32, %times: i32) -> (!Row {mc2.overwrites = "x"}) {
  %count = arith.sitofp %times : i32 to f32
  %factor = arith.mulf %step, %count : f32
  %factors = linalg.fill ins(%factor : f32) outs(%x : !Row) -> !Row
  %scaled = arith.mulf %term, %factors : !Row
  %y = arith.addf %x, %scaled : !Row
  return %y : !Row
}
