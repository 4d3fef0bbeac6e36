// DEFINE: %{buffers} = mc2-opt %s --mc2-batch-invariance --mc2-bufferize
// RUN: %{buffers} --mc2-schedule=target=avx512 -o %t.mlir
// RUN: FileCheck %s < %t.mlir -DVECTORS=4 -DROWS=6
// RUN: %{buffers} --mc2-schedule=target=avx2 | FileCheck %s -DVECTORS=2 -DROWS=6

// A schedule that is already there is kept, and shapes the code.
// RUN: sed 's/<rows = 6, vectors = 4/<rows = 3, vectors = 1/' %t.mlir > %t.edited.mlir
// RUN: mc2-opt %t.edited.mlir --mc2-schedule=target=avx512 | FileCheck %s -DVECTORS=1 -DROWS=3
// RUN: mc2-opt %t.edited.mlir --mc2-target=target=avx512 | FileCheck %s --check-prefix=CODE
// CODE: panel_columns = 16 :

// RUN: not %{buffers} --mc2-form-kernels --mc2-cpu-codegen=target=avx2 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NONE
// NONE: error: 'mc2k.matmul' op has no schedule; run mc2-cpu-schedule first

// CHECK: mc2k.matmul {{.*}} schedule #mc2cpu.matmul<micro_kernel = <rows = [[ROWS]], vectors = [[VECTORS]],
// CHECK: mc2k.rows {{.*}} schedule #mc2cpu.rows<task_cost = 4096, run_columns = 4096>
!M = tensor<?x?xf32>
func.func @layer(%x: !M, %w: !M) -> !M {
  %logits = mc2.matmul %x, %w : !M, !M -> !M
  %y = mc2.softmax %logits : !M
  return %y : !M
}
