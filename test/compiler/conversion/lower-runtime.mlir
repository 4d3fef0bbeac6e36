// RUN: mc2-opt %s --mc2-lower-runtime --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @entry(%arg0: !llvm.ptr, %arg1: !llvm.ptr)
// CHECK:   %[[SCRATCH:.*]] = llvm.call %{{.*}}(%arg0, %{{.*}}) : !llvm.ptr, (!llvm.ptr, i64) -> !llvm.ptr
// CHECK:   mc2rt.return_if_null %[[SCRATCH]]
// CHECK:   constant @task
// CHECK-LABEL: func.func private @task(%arg0: !llvm.ptr, %arg1: i64, %arg2: i64)
// CHECK:   memref.load
// CHECK:   memref.store
func.func @entry(%x: memref<?xf32>) {
  %zero = arith.constant 0 : index
  %size = memref.dim %x, %zero : memref<?xf32>
  %scratch = memref.alloc(%size) : memref<?xf32>
  mc2rt.parallel %size cost %size {
  ^bb0(%task: index, %thread: index):
    %value = memref.load %x[%task] : memref<?xf32>
    memref.store %value, %scratch[%task] : memref<?xf32>
  }
  return
}

// -----

// expected-error @+1 {{an argument is 'tensor<4xf32>', but must be a buffer; run mc2-bufferize first}}
func.func @on_tensors(%x: tensor<4xf32>) {
  return
}

// -----

func.func @not_scheduled(%comm: !mc2.comm, %x: memref<?xf32>, %y: memref<?xf32>) {
  // expected-error @+1 {{has no code yet; run mc2-overlap and mc2-target first}}
  mc2.all_gather_into ins(%x : memref<?xf32>) outs(%y : memref<?xf32>) across(%comm)
  return
}
