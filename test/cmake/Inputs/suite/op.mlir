// RUN: which mc2-run | grep /prefix/bin/
// RUN: mc2-run --help
// RUN: ops-compile %s --emit=ordered | FileCheck %s
// CHECK: mc2.reduce
!M = tensor<?x?xf32>
func.func @f(%x: !M, %w: !M) -> !M {
  %y = mc2.matmul %x, %w : !M, !M -> !M
  return %y : !M
}
