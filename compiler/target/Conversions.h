// Between f32 and the 16-bit floats, which generated code holds as integers.
#ifndef MC2_COMPILER_TARGET_CONVERSIONS_H
#define MC2_COMPILER_TARGET_CONVERSIONS_H

#include "compiler/target/Lanes.h"

namespace mc2 {

/// Widens a vector of `type`, held as Pointer::load gives it, to f32. One that
/// is f32 already stays as it is.
Lanes widen(const Lanes &vector, mlir::Type type);
inline Lanes loadWidened(CpuEmitter &b, Pointer address, int64_t lanes) {
  return widen({b, address.load(lanes)}, address.getElementType());
}

/// See `mc2.round`.
Lanes roundTo(const Lanes &vector, mlir::Type type);

/// Reinterprets a vector's bits as lanes of `element`, of any width.
mlir::Value bitcast(CpuEmitter &b, mlir::Value vector, mlir::Type element);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_CONVERSIONS_H
