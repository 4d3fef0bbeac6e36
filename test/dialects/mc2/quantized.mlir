// RUN: mc2-opt %s --split-input-file --verify-diagnostics | mc2-opt --split-input-file | FileCheck %s

// CHECK: mc2.dequantize %arg1, %arg2, %arg2 group(%arg3, %arg3) : tensor<8x8xi8>, tensor<2x8xf32>, tensor<2x8xf32> -> tensor<8x8xf32>
// CHECK: mc2.int8_matmul %arg1, %arg1 scale(%arg4 : tensor<8xf32>) bias(%arg5 : tensor<8xi32>) across(%arg0, all_reduce)
func.func @both(%comm: !mc2.comm, %w: tensor<8x8xi8>, %groups: tensor<2x8xf32>, %n: i64,
                %scale: tensor<8xf32>, %bias: tensor<8xi32>) {
  %weights = mc2.dequantize %w, %groups, %groups group(%n, %n)
      : tensor<8x8xi8>, tensor<2x8xf32>, tensor<2x8xf32> -> tensor<8x8xf32>
  %y = mc2.int8_matmul %w, %w scale(%scale : tensor<8xf32>) bias(%bias : tensor<8xi32>)
      across(%comm, all_reduce) : tensor<8x8xi8>, tensor<8x8xi8> -> tensor<8x8xf16>
  return
}

// -----

func.func @int8_matmul_c10(%x: tensor<?x?xi8>, %w: tensor<131072x8xi8>, %scale: tensor<8xf32>) {
  // expected-error @+1 {{K is 131072, but a sum of more than 131071 terms could overflow an i32}}
  %y = mc2.int8_matmul %x, %w scale(%scale : tensor<8xf32>)
      : tensor<?x?xi8>, tensor<131072x8xi8> -> tensor<?x8xf32>
  return
}

// -----

func.func @int8_matmul_c11(%comm: !mc2.comm, %w: tensor<8x8xi8>, %scale: tensor<8xf32>) {
  // expected-error @+1 {{goes across ranks with a communicator, and either all_reduce or reduce_scatter}}
  %y = mc2.int8_matmul %w, %w scale(%scale : tensor<8xf32>) across(%comm, all_gather)
      : tensor<8x8xi8>, tensor<8x8xi8> -> tensor<8x8xf32>
  return
}

// -----

// CHECK: mc2.block_matmul %arg0, %arg1, %arg2, %arg3 : tensor<?x64xf32>, tensor<3x2x256xi8>, tensor<3x2x16xf16>, tensor<3x16xf32> -> tensor<?x3x16xf32>
func.func @blocks(%x: tensor<?x64xf32>, %codes: tensor<3x2x256xi8>, %scales: tensor<3x2x16xf16>,
                  %bias: tensor<3x16xf32>) {
  %y = mc2.block_matmul %x, %codes, %scales, %bias
      : tensor<?x64xf32>, tensor<3x2x256xi8>, tensor<3x2x16xf16>, tensor<3x16xf32>
      -> tensor<?x3x16xf32>
  return
}

// -----

func.func @blocks_differ(%x: tensor<?x64xf32>, %codes: tensor<3x2x256xi8>,
                         %scales: tensor<3x5x16xf16>, %bias: tensor<3x16xf32>) {
  // expected-error @+1 {{dimension 1 of scales is 5, but dimension 1 of codes is 2}}
  %y = mc2.block_matmul %x, %codes, %scales, %bias
      : tensor<?x64xf32>, tensor<3x2x256xi8>, tensor<3x5x16xf16>, tensor<3x16xf32>
      -> tensor<?x3x16xf32>
  return
}
