// The factor by which rms_norm multiplies each row.
!Wide = tensor<?x?xf32>
!Scales = tensor<?xf32>

func.func @inverse_rms(%x: !Wide {mc2.shard = 0}, %epsilon: f32 {mc2.default = 1.0e-6})
    -> (!Scales {mc2.shard = 0}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : !Wide
  %columns = tensor.dim %x, %c1 : !Wide
  %zeros = tensor.splat %zero[%rows] : !Scales
  %sums = linalg.reduce ins(%x : !Wide) outs(%zeros : !Scales) dimensions = [1]
      (%value: f32, %sum: f32) {
        %square = arith.mulf %value, %value : f32
        %next = arith.addf %sum, %square : f32
        linalg.yield %next : f32
      }
  %y = linalg.map ins(%sums : !Scales) outs(%zeros : !Scales) (%sum: f32, %unused: f32) {
    %whole = arith.index_cast %columns : index to i64
    %count = arith.sitofp %whole : i64 to f32
    %mean = arith.divf %sum, %count : f32
    %raised = arith.addf %mean, %epsilon : f32
    %factor = math.rsqrt %raised : f32
    linalg.yield %factor : f32
  }
  return %y : !Scales
}
