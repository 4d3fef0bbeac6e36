// The order for tensor cores reaches the kernels and their plans, also through fusion with a
// collective. What cannot have it is refused.

// RUN: ops-compile %s --emit=kernels -o %t.mlir && FileCheck %s < %t.mlir
// RUN: mc2-opt %t.mlir | FileCheck %s
// RUN: not ops-compile %s -DDTYPE=f32 --emit=kernels 2>&1 | FileCheck %s --check-prefix=F32
// RUN: %refuses ops-compile %s -DQUANTIZED --emit=kernels | FileCheck %s --check-prefix=QUANTIZED

#define MC2_SKIP_F32 1
!T = DTYPE
!M = tensor<?x?x!T>

// CHECK-LABEL: func.func @local
// CHECK-SAME: mc2.invariance = "proved"
// CHECK: mc2rt.plan %{{.*}} order #mc2.tensor_cores
// CHECK: mc2k.matmul {{.*}}bf16{{.*}} tensor_cores plan(
// F32: error: 'mc2.matmul' op has the order tensor_cores, which multiplies bf16 by bf16 or f16 by f16, but got 'f32', 'f32'
func.func @local(%x: !M {mc2.batch = 0}, %w: !M) -> !M {
  %y = mc2.matmul %x, %w transposed order(#mc2.tensor_cores) : !M, !M -> !M
  return %y : !M
}

// CHECK-LABEL: func.func @then_all_reduce
// CHECK-SAME: mc2.invariance = "proved"
// CHECK: mc2rt.schedule all_reduce {{.*}} order #mc2.tensor_cores
// CHECK: mc2k.matmul {{.*}} tensor_cores plan(%handover) seed(
// CHECK: mc2k.matmul {{.*}} tensor_cores plan(%own) seed(
func.func @then_all_reduce(%comm: !mc2.comm, %x: !M {mc2.shard = 1}, %w: !M {mc2.shard = 0}) -> !M {
  %part = mc2.matmul %x, %w order(#mc2.tensor_cores) : !M, !M -> !M
  %y = mc2.all_reduce %part across(%comm) : !M -> !M
  return %y : !M
}

// CHECK-LABEL: func.func @after_all_gather
// CHECK: mc2rt.plan %{{.*}} order #mc2.tensor_cores
// CHECK: mc2k.matmul {{.*}} rows({{.*}}) tensor_cores plan(
func.func @after_all_gather(%comm: !mc2.comm, %x: !M {mc2.shard = 0}, %w: !M) -> !M {
  %all = mc2.all_gather %x across(%comm) : !M -> !M
  %y = mc2.matmul %all, %w order(#mc2.tensor_cores) : !M, !M -> !M
  return %y : !M
}

#ifdef QUANTIZED
// QUANTIZED: error: 'mc2k.matmul' op has the order tensor_cores, which takes no quantised weights
func.func @quantized(%x: !M {mc2.batch = 0}, %codes: tensor<?x?xi8>, %scale: !M, %offset: !M,
                     %group: i64, %first_row: i64) -> !M {
  %w = mc2.dequantize %codes, %scale, %offset group(%group, %first_row)
      : tensor<?x?xi8>, !M, !M -> !M
  %y = mc2.matmul %x, %w order(#mc2.tensor_cores) : !M, !M -> !M
  return %y : !M
}
#endif
