#include "compiler/backends/cpu/matmul/Int8.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace mc2::cpu {

void packQuads(CpuEmitter &b, const LhsRows &lhs, Index begin, Index end,
               Pointer packed) {
  Type i32 = b.getI32Type();
  int64_t lanes = b.lanes, bytes = lanes * termsPerWord;
  Value zeros = b.splat(lanes, b.getI32IntegerAttr(0));
  Index terms = end - begin, whole = terms - terms % bytes;
  b.loop(lhs.count, [&](Index row) {
    Pointer from = lhs[row] + begin;
    Pointer words = packed.as(i32) + row * quadPitch;
    Pointer to = words.as(b.getI8Type());
    b.loop(0, whole, bytes,
           [&](Index term) { (to + term).store((from + term).load(bytes)); });
    (to + whole).store(zeros);
    b.loop(whole, terms, 1,
           [&](Index term) { (to + term).store((from + term).load(1)); });

    Value offsets =
        b.splat(lanes, b.getI32IntegerAttr(static_cast<int32_t>(0x80808080)));
    Values excess =
        b.fold(0, terms, bytes, zeros, [&](Index term, const Values &sum) {
          return Values{addQuads(b, sum.front(), offsets,
                                 (to + term).as(i32).load(lanes))};
        });
    Lanes total = Lanes(b, excess.front()).collapse(std::plus<>());
    (words + correctionWord).store((0 - total).get());
  });
}

Lanes multiplyBytePairs(CpuEmitter &b, const Lanes &weights,
                        const Lanes &terms) {
  return {b, LLVM::CallIntrinsicOp::create(
                 b, VectorType::get(2 * b.lanes, b.getI16Type()),
                 b.getStringAttr(b.bytePairs),
                 ValueRange{bitcast(b, weights.get(), b.getI8Type()),
                            bitcast(b, terms.get(), b.getI8Type())})
                 .getResult(0)};
}

Lanes multiplyPairs(CpuEmitter &b, const Lanes &left, const Lanes &right) {
  Value products = (left.to(b.getI32Type()) * right.to(b.getI32Type())).get();
  auto everyOther = [&](int64_t first) {
    auto mask =
        llvm::map_to_vector(llvm::seq(left.size() / 2),
                            [&](int64_t pair) { return 2 * pair + first; });
    return Lanes(b, vector::ShuffleOp::create(b, products, products, mask));
  };
  return everyOther(0) + everyOther(1);
}

Value addQuads(CpuEmitter &b, Value sum, Value weights, Value terms) {
  Lanes w(b, bitcast(b, weights, b.getI16Type()));
  Lanes x(b, bitcast(b, terms, b.getI16Type()));
  Lanes even = multiplyPairs(b, w & 0xFF, (x << 8).shiftSigned(8));
  Lanes odd = multiplyPairs(b, w >> 8, x.shiftSigned(8));
  return (Lanes(b, sum) + (even + odd)).get();
}

Value addQuadsByDot(CpuEmitter &b, Value sum, Value weights, Value terms) {
  // LLVM has this name for AVX-VNNI's form too.
  std::string name = "llvm.x86.avx512.vpdpbusd." + std::to_string(32 * b.lanes);
  return LLVM::CallIntrinsicOp::create(
             b, sum.getType(), b.getStringAttr(name),
             ValueRange{sum, bitcast(b, weights, b.getI8Type()),
                        bitcast(b, terms, b.getI8Type())})
      .getResult(0);
}

} // namespace mc2::cpu
