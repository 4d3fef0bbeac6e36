// RUN: mc2-opt %s --split-input-file --verify-diagnostics | mc2-opt --split-input-file | FileCheck %s

!M = tensor<?x8xf32>
!Ids = tensor<?x2xi64>
!Table = tensor<?x?xi64>

// CHECK-LABEL: @experts(
// CHECK: %[[COUNTS:.*]] = mc2.count_tokens ids(%arg2 : tensor<?x2xi64>) active(%arg3 : tensor<?xi1>) experts(%arg4) across(%arg0)
// CHECK: %[[ROWS:.*]] = mc2.dispatch %arg1 {{.*}} counts(%[[COUNTS]] : tensor<?x?xi64>) room(%arg4) across(%arg0)
// CHECK: %[[OUT:.*]] = mc2.grouped_matmul %[[ROWS]], %arg5 counts(%[[COUNTS]] :
// CHECK: mc2.combine %[[OUT]] {{.*}} weights(%arg6 : tensor<?x2xf32>) shared(%arg1 : tensor<?x8xf32>)
// CHECK: mc2.barrier across(%arg0)
func.func @experts(%comm: !mc2.comm, %x: !M, %ids: !Ids, %active: tensor<?xi1>, %n: index,
                   %w: tensor<?x8x8xf32>, %weights: tensor<?x2xf32>) {
  %counts = mc2.count_tokens ids(%ids : !Ids) active(%active : tensor<?xi1>) experts(%n)
      across(%comm) : !Table
  %rows = mc2.dispatch %x ids(%ids : !Ids) active(%active : tensor<?xi1>)
      counts(%counts : !Table) room(%n) across(%comm) : !M -> !M
  %out = mc2.grouped_matmul %rows, %w counts(%counts : !Table) : !M, tensor<?x8x8xf32> -> !M
  %y = mc2.combine %out ids(%ids : !Ids) active(%active : tensor<?xi1>) counts(%counts : !Table)
      weights(%weights : tensor<?x2xf32>) shared(%x : !M) across(%comm) : !M -> !M
  mc2.barrier across(%comm)
  return
}

// -----

func.func @all_to_all_e1(%comm: !mc2.comm, %x: tensor<?x8xf32>) {
  // expected-error @+1 {{takes split_columns or split_rows, not to_experts}}
  %y = mc2.all_to_all to_experts %x across(%comm) : tensor<?x8xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @all_to_all_v_e2(%comm: !mc2.comm, %x: tensor<?x8xf32>, %e: tensor<?xi64>, %s: tensor<?x?xi64>) {
  // expected-error @+1 {{takes to_experts or from_experts, not split_rows}}
  %y = mc2.all_to_all_v split_rows %x by_expert(%e : tensor<?xi64>) by_source(%s : tensor<?x?xi64>)
      across(%comm) : tensor<?x8xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @exchange_e3(%comm: !mc2.comm, %x: tensor<?x8xf32>, %e: tensor<?xi64>) {
  // expected-error @+1 {{to_experts needs by_source}}
  %y = mc2.exchange to_experts ins(%x : tensor<?x8xf32>) by_expert(%e : tensor<?xi64>)
      outs(%x : tensor<?x8xf32>) across(%comm) -> tensor<?x8xf32>
  return
}

// -----

func.func @groups(%x: tensor<?x8xf32>, %w: tensor<3x8x8xf32>, %counts: tensor<?x4xi64>) {
  // expected-error @+1 {{dimension 1 of counts is 4, but dimension 0 of w is 3}}
  %y = mc2.grouped_matmul %x, %w counts(%counts : tensor<?x4xi64>)
      : tensor<?x8xf32>, tensor<3x8x8xf32> -> tensor<?x8xf32>
  return
}
