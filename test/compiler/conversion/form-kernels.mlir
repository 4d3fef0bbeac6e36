// DEFINE: %{form} = mc2-opt %s --mc2-batch-invariance --mc2-bufferize --mc2-overlap --mc2-form-kernels
// RUN: %{form} -o %t.mlir
// RUN: FileCheck %s < %t.mlir --implicit-check-not=memref.alloc --implicit-check-not=schedule

// The kernels can be read back, and forming them again changes nothing.
// RUN: mc2-opt %t.mlir --mc2-form-kernels | diff - %t.mlir

// RUN: not mc2-opt %s --mc2-batch-invariance --mc2-form-kernels 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: 'mc2.reduce' op is on tensors; run mc2-bufferize first

!M = tensor<?x?xbf16>
!Row = tensor<?xbf16>
!Stack = tensor<?x?x?xbf16>

// CHECK-LABEL: @matmul(
// CHECK:      %[[PLAN:.*]] = mc2rt.plan %{{.*}} order #mc2.halving<leaf = 128>
// CHECK-NEXT: mc2k.matmul ins(%arg0, %arg1 transposed : {{.*}}) plan(%[[PLAN]]) extras(%arg2 : {{.*}}) outs(%arg3 :
// CHECK:      } finish {
func.func @matmul(%x: !M, %w: !M, %bias: !Row) -> !M {
  %y = mc2.matmul %x, %w transposed bias(%bias : !Row) : !M, !M -> !M
  return %y : !M
}

// CHECK-LABEL: @batch(
// CHECK:         scf.for
// CHECK-COUNT-3:   memref.reinterpret_cast
// CHECK:           mc2k.matmul
func.func @batch(%x: !Stack, %w: !Stack) -> !Stack {
  %y = mc2.batch_matmul %x, %w : !Stack, !Stack -> !Stack
  return %y : !Stack
}

// The kernel takes the whole stack, which the caller may have packed.
// CHECK-LABEL: @grouped(
// CHECK: mc2k.matmul ins(%{{.*}}, %arg1 : {{.*}}) matrix(%
func.func @grouped(%x: !M, %w: !Stack, %counts: tensor<?xi64>) -> !M {
  %y = mc2.grouped_matmul %x, %w counts(%counts : tensor<?xi64>) : !M, !Stack -> !M
  return %y : !M
}

// CHECK-LABEL: @quantised(
// CHECK:     mc2.require {{.*}} "group is %d, but must not be negative"
// CHECK-NOT: mc2k.dequantize
// CHECK:     mc2k.matmul ins(%arg0, %arg1 : {{.*}}) scale(%arg2 : {{.*}}) offset(%arg2 : {{.*}}) group(
func.func @quantised(%x: !M, %w: tensor<?x?xi8>, %scale: !M, %group: i64, %first: i64) -> !M {
  %weights = mc2.dequantize %w, %scale, %scale group(%group, %first) : tensor<?x?xi8>, !M, !M -> !M
  %y = mc2.matmul %x, %weights : !M, !M -> !M
  return %y : !M
}

// CHECK-LABEL: @stored(
// CHECK: mc2k.dequantize %arg0, %arg1, %arg1 group({{.*}} outs(%arg4 :
func.func @stored(%w: tensor<?x?xi8>, %scale: !M, %group: i64, %first: i64) -> !M {
  %y = mc2.dequantize %w, %scale, %scale group(%group, %first) : tensor<?x?xi8>, !M, !M -> !M
  return %y : !M
}

// CHECK-LABEL: @int8(
// CHECK:     mc2.require {{.*}} could overflow an int32
// CHECK-NOT: mc2rt.plan
// CHECK:     mc2k.matmul {{.*}} init i32 0
func.func @int8(%x: tensor<?x?xi8>, %w: tensor<?x?xi8>, %scale: !Row) -> !M {
  %y = mc2.int8_matmul %x, %w scale(%scale : !Row) : tensor<?x?xi8>, tensor<?x?xi8> -> !M
  return %y : !M
}

// The maximum, the powers and their sum are local, so none is allocated whole.
// CHECK-LABEL: @softmax(
// CHECK:      mc2k.rows depth 1 local_sizes(
// CHECK-NEXT: ^bb0(%{{.*}}: memref<?xf32>, %{{.*}}: memref<?x?xf32>, %{{.*}}: memref<?xf32>):
// CHECK-NOT:  mc2k.rows
// CHECK:      return
func.func @softmax(%x: !M) -> !M {
  %y = mc2.softmax %x : !M
  return %y : !M
}

!Heads = tensor<?x?x?x?xbf16>

// CHECK-LABEL: @attention(
// CHECK: mc2.require {{.*}} "q has %d heads
// CHECK: mc2k.attention %arg0, %arg1, %arg1 {{.*}} plan(
func.func @attention(%q: !Heads, %k: !Heads, %scale: f32) -> !Heads {
  %y = mc2.attention %q, %k, %k scale(%scale) : !Heads, !Heads, !Heads -> !Heads
  return %y : !Heads
}

!Integers = tensor<?xi64>
!Reals = tensor<?xf32>

// CHECK-LABEL: @sample(
// CHECK: mc2.require {{.*}} "logits has %d columns
// CHECK: mc2k.sample %arg0
func.func @sample(%logits: !M, %n: !Integers, %p: !Reals) -> !Integers {
  %y = mc2.sample %logits seeds(%n : !Integers) positions(%n : !Integers)
      temperature(%p : !Reals) top_k(%n : !Integers) top_p(%p : !Reals) : !M -> !Integers
  return %y : !Integers
}

!Counts = tensor<?x?xi32>
#each = affine_map<(m, n) -> (m, n)>

// CHECK-LABEL: @several_results(
// CHECK:       mc2k.matmul {{.*}} more_outs(%arg5 :
// CHECK:       mc2.yield %{{.*}}, %{{.*}} : i32, bf16
// CHECK-NOT:   mc2k.rows
func.func @several_results(%x: !M, %w: !M, %counts: !Counts, %sums: !M)
    -> (!Counts {mc2.overwrites = "arg2"}, !M {mc2.overwrites = "arg3"}) {
  %product = mc2.matmul %x, %w : !M, !M -> !M
  %y:2 = linalg.generic {indexing_maps = [#each, #each, #each],
                         iterator_types = ["parallel", "parallel"]}
      ins(%product : !M) outs(%counts, %sums : !Counts, !M) {
  ^bb0(%term: bf16, %count: i32, %sum: bf16):
    %whole = arith.fptosi %term : bf16 to i32
    %new = arith.addi %count, %whole : i32
    %more = arith.addf %sum, %term : bf16
    linalg.yield %new, %more : i32, bf16
  } -> (!Counts, !M)
  return %y#0, %y#1 : !Counts, !M
}
