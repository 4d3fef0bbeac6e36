// RUN: mc2-opt %s --split-input-file --verify-diagnostics

func.func @c1_x(%x: tensor<8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{x is 'tensor<8xf32>', but needs two or more dimensions}}
  %y = mc2.matmul %x, %w
      : tensor<8xf32>, tensor<8x4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @c1_w(%x: tensor<2x8xf32>, %w: tensor<1x8x4xf32>) {
  // expected-error @+1 {{w is 'tensor<1x8x4xf32>', but must be a matrix}}
  %y = mc2.matmul %x, %w
      : tensor<2x8xf32>, tensor<1x8x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @c2_w(%x: tensor<2x8xf32>, %w: tensor<8x4xbf16>) {
  // expected-error @+1 {{x holds 'f32' but w holds 'bf16'}}
  %y = mc2.matmul %x, %w
      : tensor<2x8xf32>, tensor<8x4xbf16> -> tensor<2x4xf32>
  return
}

// -----

func.func @c2_bias(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>, %b: tensor<4xf16>) {
  // expected-error @+1 {{y holds 'f32' but bias holds 'f16'}}
  %y = mc2.matmul %x, %w bias(%b : tensor<4xf16>)
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @c2_y(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{x holds 'f32' but y holds 'f16'}}
  %y = mc2.matmul %x, %w
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<2x4xf16>
  return
}

// -----

func.func @f64(%x: tensor<2x8xf64>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{operand #0 must be non-0-ranked.tensor of f32, bf16 or f16 values, but got 'tensor<2x8xf64>'}}
  %y = mc2.matmul %x, %w
      : tensor<2x8xf64>, tensor<8x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @c3(%comm: !mc2.comm, %x: tensor<2x8xf32>, %w: tensor<6x4xf32>) {
  // expected-error @+1 {{x has 8 columns but w has 6 rows}}
  %y = mc2.matmul_all_reduce %x, %w across(%comm)
      : tensor<2x8xf32>, tensor<6x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @c3_transposed(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{x has 8 columns but transposed w has 4 rows}}
  %y = mc2.matmul %x, %w transposed
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @c4_rank(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{x has 2 dimensions but y has 3}}
  %y = mc2.matmul %x, %w
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<1x2x4xf32>
  return
}

// -----

func.func @c4_rows(%x: tensor<5x2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{dimension 1 is 2 in x but 3 in y}}
  %y = mc2.matmul %x, %w
      : tensor<5x2x8xf32>, tensor<8x4xf32> -> tensor<5x3x4xf32>
  return
}

// -----

func.func @c4_columns(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{w has 4 columns but y has 5}}
  %y = mc2.matmul %x, %w
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<2x5xf32>
  return
}

// -----

func.func @c5_rank(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>, %b: tensor<1x4xf32>) {
  // expected-error @+1 {{bias is 'tensor<1x4xf32>', but must be a vector}}
  %y = mc2.matmul %x, %w bias(%b : tensor<1x4xf32>)
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @c5_size(%x: tensor<2x8xf32>, %w: tensor<8x?xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{bias has 3 elements but y has 4 columns}}
  %y = mc2.matmul %x, %w bias(%b : tensor<3xf32>)
      : tensor<2x8xf32>, tensor<8x?xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @c6(%comm: !mc2.comm, %x: tensor<2x8xf32>, %w: tensor<8x4xf32>, %r: tensor<2x4xf32>) {
  // expected-error @+1 {{residual is 'tensor<2x4xf32>' but y is 'tensor<1x4xf32>'}}
  %y = mc2.matmul_reduce_scatter %x, %w residual(%r : tensor<2x4xf32>) across(%comm)
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<1x4xf32>
  return
}

// -----

func.func @c7(%comm: !mc2.comm, %x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{dimension 0 is 2 in x but 3 in y, which is a share of it}}
  %y = mc2.matmul_reduce_scatter %x, %w across(%comm)
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<3x4xf32>
  return
}

// -----

func.func @c8(%comm: !mc2.comm, %x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{dimension 0 is 2 in x but 1 in y, which joins it from all ranks}}
  %y = mc2.all_gather_matmul %x, %w across(%comm)
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<1x4xf32>
  return
}

// -----

func.func @c9(%comm: !mc2.comm, %x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{gathered is 'tensor<2x8xf32>', but must be 'tensor<6x8xf32>'}}
  %y:2 = mc2.all_gather_matmul %x, %w across(%comm)
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<6x4xf32>, tensor<2x8xf32>
  return
}

// -----

func.func @all_reduce_c4(%comm: !mc2.comm, %x: tensor<6x4xf32>) {
  // expected-error @+1 {{dimension 0 is 6 in x but 3 in y}}
  %y = mc2.all_reduce %x across(%comm) : tensor<6x4xf32> -> tensor<3x4xf32>
  return
}

// -----

func.func @reduce_scatter_c4(%comm: !mc2.comm, %x: tensor<6x4xf32>) {
  // expected-error @+1 {{dimension 1 is 4 in x but 2 in y}}
  %y = mc2.reduce_scatter %x across(%comm) : tensor<6x4xf32> -> tensor<6x2xf32>
  return
}

// -----

func.func @all_gather_c8(%comm: !mc2.comm, %x: tensor<6xf32>) {
  // expected-error @+1 {{dimension 0 is 6 in x but 3 in y, which joins it from all ranks}}
  %y = mc2.all_gather %x across(%comm) : tensor<6xf32> -> tensor<3xf32>
  return
}

// -----

func.func @matmul_c12(%x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{has the order tensor_cores, which multiplies bf16 by bf16 or f16 by f16, but got 'f32', 'f32'}}
  %y = mc2.matmul %x, %w order(#mc2.tensor_cores) : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @matmul_all_reduce_c12(%comm: !mc2.comm, %x: tensor<2x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @+1 {{has the order tensor_cores, which multiplies bf16 by bf16 or f16 by f16, but got 'f32', 'f32'}}
  %y = mc2.matmul_all_reduce %x, %w order(#mc2.tensor_cores) across(%comm)
      : tensor<2x8xf32>, tensor<8x4xf32> -> tensor<2x4xf32>
  return
}
