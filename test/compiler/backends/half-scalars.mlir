// A 16-bit scalar that several loops use needs no conversion from a library.
// RUN: ops-compile %s -o %t.so
// RUN: ops-compile %s -O0 -o %t.so
// RUN: ops-compile %s --emit=asm | FileCheck %s --implicit-check-not=__trunc --implicit-check-not=__extend
// CHECK: mc2.shifted_norm.bf16

!T = DTYPE
!Row = tensor<?x!T>
!Rows = tensor<?x?x!T>

func.func @shifted_norm(%x: !Rows, %gamma: !Row, %shift: !T, %epsilon: f32) -> !Rows {
  %norm = mc2.layer_norm %x, %gamma, %gamma epsilon(%epsilon) : !Rows, !Row, !Row
  %shifts = linalg.fill ins(%shift : !T) outs(%x : !Rows) -> !Rows
  %y = arith.addf %norm, %shifts : !Rows
  return %y : !Rows
}
