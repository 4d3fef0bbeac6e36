// Divides each column by its scale, and rounds to the nearest int8.
!Wide = tensor<?x?xf32>
!Codes = tensor<?x?xi8>
#each = affine_map<(m, n) -> (m, n)>

func.func @quantize_columns(%x: !Wide {mc2.batch = 0}, %scale: tensor<?xf32>) -> !Codes {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : !Wide
  %columns = tensor.dim %x, %c1 : !Wide
  %room = tensor.empty(%rows, %columns) : !Codes
  %y = linalg.generic {indexing_maps = [#each, affine_map<(m, n) -> (n)>, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%x, %scale : !Wide, tensor<?xf32>) outs(%room : !Codes) {
  ^bb0(%value: f32, %step: f32, %unused: i8):
    %steps = arith.divf %value, %step : f32
    %nearest = math.roundeven %steps : f32
    %code = arith.fptosi %nearest : f32 to i8
    linalg.yield %code : i8
  } -> !Codes
  return %y : !Codes
}
