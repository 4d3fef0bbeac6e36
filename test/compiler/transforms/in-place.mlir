// RUN: mc2-opt %s --mc2-batch-invariance --mc2-bufferize --mc2-overlap --mc2-restart \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=restartable
// RUN: ops-compile %{source}/ops/inplace_matmul_all_reduce_add_rms_norm.mlir -Werror \
// RUN:   -DAICORE_EXCEPTION_RESTART -DDTYPE=f32 --emit=overlapped | not grep mc2rt.attempt

!M = tensor<?x?xf32>

module attributes {mc2.restart} {
  // CHECK: name = "y", overwrites = 2
  // expected-warning @+1 {{sum overwrites an input, so it is not restartable}}
  func.func @sum(%comm: !mc2.comm, %x: !M, %w: !M, %r: !M) -> (!M {mc2.overwrites = "arg3"}) {
    // expected-remark @+1 {{fused with its sum over ranks}}
    %y = mc2.matmul_all_reduce %x, %w residual(%r : !M) across(%comm) : !M, !M -> !M
    return %y : !M
  }
}

// -----

!M = tensor<?x?xf32>

// expected-error @+1 {{y cannot overwrite "arg0": that must be read only by the op that gives the result, element by element, as a matmul's residual or as a cache}}
func.func @read_again(%x: !M, %w: !M) -> (!M {mc2.overwrites = "arg0"}) {
  %y = mc2.matmul %x, %w residual(%x : !M) : !M, !M -> !M
  return %y : !M
}

// -----

// expected-error @+1 {{y cannot overwrite "r": there is no such argument}}
func.func @unknown(%x: tensor<?xf32>) -> (tensor<?xf32> {mc2.overwrites = "r"}) {
  return %x : tensor<?xf32>
}

// -----

!M = tensor<8x8xf32>

// expected-error @+1 {{y cannot overwrite "arg0": that must be read only by the op that gives the result}}
func.func @transposed(%x: !M) -> (!M {mc2.overwrites = "arg0"}) {
  %room = tensor.empty() : !M
  %y = linalg.transpose ins(%x : !M) outs(%room : !M) permutation = [1, 0]
  return %y : !M
}
