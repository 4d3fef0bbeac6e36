// RUN: mc2-opt %s --mc2-batch-invariance --split-input-file --verify-diagnostics

func.func @libm(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'math.atan' op has no pinned form}}
  %y = math.atan %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @quadruples(%x: tensor<4xf32>) -> tensor<4xf128> {
  // expected-error @+1 {{works on tensor<4xf128>, but kernels compute in f64, f32, bf16, f16 and signless integers}}
  %y = arith.extf %x : tensor<4xf32> to tensor<4xf128>
  return %y : tensor<4xf128>
}

// -----

func.func @routine_on_doubles(%x: tensor<4xf64>) -> tensor<4xf64> {
  // expected-error @+1 {{has no pinned form in f64; convert its operands to f32}}
  %y = math.exp %x : tensor<4xf64>
  return %y : tensor<4xf64>
}

// -----

func.func @rounding(%x: tensor<4xf32>) -> tensor<4xf16> {
  // expected-error @+1 {{rounds downward, but the contract rounds to nearest even}}
  %y = arith.truncf %x downward : tensor<4xf32> to tensor<4xf16>
  return %y : tensor<4xf16>
}

// -----

func.func @forever(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{makes @forever recursive}}
  %y = call @forever(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

shard.grid @ranks(shape = 2)

func.func @no_axes(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{must list all 1 axes of @ranks in grid_axes}}
  %y = shard.all_reduce %x on @ranks : tensor<4xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

shard.grid @ranks(shape = 2)

func.func @average(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{reduces by average, but only sum, max and min can be lowered}}
  %y = shard.all_reduce %x on @ranks grid_axes = [0] reduction = average : tensor<4xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

shard.grid @ranks(shape = 2)

func.func @shift(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{of the shard dialect, kernels take all_reduce, reduce_scatter and all_gather}}
  %y = shard.shift %x on @ranks grid_axes = [0] shift_axis = 0 offset = 1 : tensor<4xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
