#include "compiler/backends/cpu/Shuffles.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace mc2::cpu {

Value interleave(CpuEmitter &b, Value first, Value second, int64_t from,
                 int64_t count) {
  int64_t lanes = cast<VectorType>(first.getType()).getNumElements();
  SmallVector<int64_t> mask;
  for (int64_t lane = from; lane < from + count; ++lane)
    mask.append({lane, lanes + lane});
  return vector::ShuffleOp::create(b, first, second, mask);
}

/// Each round rotates the bits of an element's row and lane number by one
/// place.
Values transpose(CpuEmitter &b, Values square) {
  int64_t half = std::ssize(square) / 2;
  for (int64_t done = 1; done <= half; done *= 2) {
    Values next;
    for (int64_t row = 0; row < half; ++row)
      for (int64_t from : {int64_t{0}, half})
        next.push_back(
            interleave(b, square[row], square[row + half], from, half));
    square = next;
  }
  return square;
}

} // namespace mc2::cpu
