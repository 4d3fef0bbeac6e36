// RUN: mc2-opt %s --mc2-batch-invariance --mc2-verify-invariance --mc2-bufferize \
// RUN:   --mc2-target=target=avx2 | FileCheck %s --implicit-check-not=mc2.dequantize_into

!X = tensor<?x256xf32>
!Codes = tensor<256x64xi8>
!Scales = tensor<2x64xf32>
!W = tensor<256x64xf32>
!Y = tensor<?x64xf32>

// CHECK-LABEL: func.func @never_stored(
// CHECK-SAME:    packers = [{argument = "arg1"
// CHECK-NOT:   memref<256x64xf32>
// CHECK:       return
func.func @never_stored(%x: !X, %w: !Codes, %scale: !Scales, %group: i64, %first: i64) -> !Y {
  %weights = mc2.dequantize %w, %scale, %scale group(%group, %first)
      : !Codes, !Scales, !Scales -> !W
  %y = mc2.matmul %x, %weights : !X, !W -> !Y
  return %y : !Y
}

// CHECK-LABEL: func.func @stored(
// CHECK-NOT:     packers
// CHECK:       memref.alloc() {{.*}}: memref<256x64xf32>
func.func @stored(%x: !Y, %w: !Codes, %scale: !Scales, %group: i64, %first: i64) -> !X {
  %weights = mc2.dequantize %w, %scale, %scale group(%group, %first)
      : !Codes, !Scales, !Scales -> !W
  %y = mc2.matmul %x, %weights transposed : !Y, !W -> !X
  return %y : !X
}
