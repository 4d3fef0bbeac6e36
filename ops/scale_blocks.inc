// Widens x, and multiplies each block of it by its scale. The blocks at the
// edges may be smaller. The includer defines OP, ELEMENT and WIDEN_ELEMENT.
#each = affine_map<(m, n) -> (m, n)>
#row = affine_map<(m, n) -> (m)>
#column = affine_map<(m, n) -> (n)>
!X = tensor<? x ? x ELEMENT>
!Blocks = tensor<?xindex>

// The block of each position along one dimension.
func.func private @number_blocks(%size: index, %scales: index, %block: i64) -> !Blocks {
  %zero = arith.constant 0 : i64
  %is_size = arith.cmpi sgt, %block, %zero : i64
  cf.assert %is_size, "a block must have at least one row and one column"
  %step = arith.index_cast %block : i64 to index
  %needed = arith.ceildivui %size, %step : index
  %fits = arith.cmpi eq, %needed, %scales : index
  cf.assert %fits, "scale must have one element for each block of x"
  %blocks = tensor.generate %size {
  ^bb0(%position: index):
    %number = arith.divui %position, %step : index
    tensor.yield %number : index
  } : !Blocks
  return %blocks : !Blocks
}

// A row's scale depends on its place, unless the blocks have one row.
func.func OP(
    %x: !X {mc2.batch = []}, %scale: !Wide,
    %block_rows: i64, %block_columns: i64) -> !Wide {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : !X
  %columns = tensor.dim %x, %c1 : !X
  %scale_rows = tensor.dim %scale, %c0 : !Wide
  %scale_columns = tensor.dim %scale, %c1 : !Wide
  %down = call @number_blocks(%rows, %scale_rows, %block_rows)
      : (index, index, i64) -> !Blocks
  %across = call @number_blocks(%columns, %scale_columns, %block_columns)
      : (index, index, i64) -> !Blocks
  %room = tensor.empty(%rows, %columns) : !Wide
  %y = linalg.generic {indexing_maps = [#each, #row, #column, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%x, %down, %across : !X, !Blocks, !Blocks) outs(%room : !Wide) {
  ^bb0(%element: ELEMENT, %i: index, %j: index, %unused: f32):
    %value = WIDEN_ELEMENT(%element)
    %factor = tensor.extract %scale[%i, %j] : !Wide
    %product = arith.mulf %value, %factor : f32
    linalg.yield %product : f32
  } -> !Wide
  return %y : !Wide
}
