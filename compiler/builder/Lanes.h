// Vectors with which arithmetic in generated code reads like C++.
#ifndef MC2_COMPILER_BUILDER_LANES_H
#define MC2_COMPILER_BUILDER_LANES_H

#include "compiler/builder/Emitter.h"
#include "dialects/mc2/Ops.h"

#include <concepts>

namespace mc2 {

/// A vector of floats, integers or truth values; or a constant, which takes the
/// type of what it meets. Operators emit one op each, without flags. Integers
/// compare as signed, but `>>` brings in zeros.
class Lanes {
public:
  Lanes(Emitter &b, mlir::Value vector) : b(&b), vector(vector) {}
  Lanes(std::floating_point auto constant) : real(constant) {}
  Lanes(std::integral auto constant)
      : real(static_cast<double>(constant)),
        whole(static_cast<int64_t>(constant)) {}
  /// `scalar` in each lane. An index becomes an i64.
  static Lanes of(Emitter &b, int64_t count, mlir::Value scalar);
  static Lanes of(Emitter &b, int64_t count, Index scalar) {
    return of(b, count, scalar.get(b));
  }
  /// `first`, `first + 1`, ... as i64.
  static Lanes countFrom(Emitter &b, int64_t count, Index first);

  mlir::Value get() const { return vector; }
  Emitter &getEmitter() const { return *b; }
  int64_t size() const;
  mlir::Type getElementType() const;
  /// `other`, with this vector's type if it is a constant.
  Lanes like(const Lanes &other) const;

  /// The same bits, as integers or as floats.
  Lanes bits() const;
  Lanes asFloat() const;
  Lanes as(mlir::Type element) const;
  /// Converts the value. Integers are signed; floats are cut towards zero.
  Lanes to(mlir::Type element) const;
  Lanes toUnsigned(unsigned width) const;
  Lanes shiftSigned(const Lanes &count) const;
  Lanes isBelowUnsigned(const Lanes &limit) const;

  /// Scalars.
  mlir::Value first() const;
  Index firstIndex() const;
  mlir::Value any() const;
  mlir::Value all() const;
  /// Halves the lanes until one is left: lane j meets lane j + size / 2.
  Lanes collapse(llvm::function_ref<Lanes(Lanes, Lanes)> combine) const;
  /// The first lane, in each of `count`.
  Lanes repeat(int64_t count) const;

  friend Lanes operator+(const Lanes &left, const Lanes &right);
  friend Lanes operator-(const Lanes &left, const Lanes &right);
  friend Lanes operator*(const Lanes &left, const Lanes &right);
  friend Lanes operator/(const Lanes &left, const Lanes &right);
  friend Lanes operator&(const Lanes &left, const Lanes &right);
  friend Lanes operator|(const Lanes &left, const Lanes &right);
  friend Lanes operator^(const Lanes &left, const Lanes &right);
  friend Lanes operator<<(const Lanes &left, const Lanes &right);
  friend Lanes operator>>(const Lanes &left, const Lanes &right);
  // All three are false for NaN.
  friend Lanes operator<(const Lanes &left, const Lanes &right);
  friend Lanes operator<=(const Lanes &left, const Lanes &right);
  friend Lanes operator==(const Lanes &left, const Lanes &right);
  Lanes operator!() const { return *this ^ 1; }
  Lanes operator-() const;

  friend Lanes select(const Lanes &condition, const Lanes &ifTrue,
                      const Lanes &ifFalse);
  friend Lanes fma(const Lanes &a, const Lanes &b, const Lanes &c);
  friend Lanes abs(const Lanes &x);
  friend Lanes isNan(const Lanes &x);
  friend Lanes copySign(const Lanes &magnitude, const Lanes &sign);

private:
  template <typename FloatOp, typename IntegerOp>
  static Lanes apply(const Lanes &left, const Lanes &right);
  template <auto FloatPredicate, auto IntegerPredicate>
  static Lanes compare(const Lanes &left, const Lanes &right);
  Lanes orElse(const Lanes &other) const { return vector ? *this : other; }
  mlir::Type with(mlir::Type element) const;

  Emitter *b = nullptr;
  mlir::Value vector;
  double real = 0;
  int64_t whole = 0;
};

// These emit the ops of the numerics contract, which mc2-exact-arithmetic later
// expands. Generated code holds 16-bit floats as their bits.

/// Widens a vector of `type` to f32. One that is f32 already stays as it is.
Lanes widen(const Lanes &vector, mlir::Type type);
/// See `mc2.round`.
Lanes roundTo(const Lanes &vector, mlir::Type type);
/// See `mc2.math`.
Lanes applyRoutine(Routine routine, llvm::ArrayRef<Lanes> operands);

/// Reinterprets a vector's bits as lanes of `element`, of any width.
mlir::Value bitcast(Emitter &b, mlir::Value vector, mlir::Type element);

} // namespace mc2

#endif // MC2_COMPILER_BUILDER_LANES_H
