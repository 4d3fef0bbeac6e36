// A builder with which index arithmetic and loops read like C++.
#ifndef MC2_COMPILER_BUILDER_EMITTER_H
#define MC2_COMPILER_BUILDER_EMITTER_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace mc2 {

class Emitter;

/// A value of type `index`, or an integer constant. Operators emit ops at the
/// insertion point of the emitter of either side.
class Index {
public:
  Index(int64_t constant) : constant(constant) {}
  Index(Emitter &emitter, mlir::Value value)
      : emitter(&emitter), value(value) {}

  mlir::Value get(Emitter &b) const;
  mlir::OpFoldResult getFolded(Emitter &b) const;

  friend Index operator+(Index left, Index right);
  friend Index operator-(Index left, Index right);
  friend Index operator*(Index left, Index right);
  // Division and remainder are for values that are not negative.
  friend Index operator/(Index left, Index right);
  friend Index operator%(Index left, Index right);
  friend Index min(Index left, Index right);
  friend Index max(Index left, Index right);
  friend mlir::Value operator<(Index left, Index right);
  friend mlir::Value operator<=(Index left, Index right);
  friend mlir::Value operator==(Index left, Index right);

private:
  template <typename Op, typename... Args>
  static mlir::Value apply(Index left, Index right, Args... args);
  template <typename Op>
  static Index compute(Index left, Index right);

  Emitter *emitter = nullptr;
  mlir::Value value;
  int64_t constant = 0;
};

Index ceilDiv(Index size, Index divisor);
Index roundUp(Index size, Index multiple);
/// Returns the indices of the `number`-th element in row-major order.
llvm::SmallVector<Index> delinearize(Index number, llvm::ArrayRef<Index> sizes);

using Values = llvm::SmallVector<mlir::Value>;

class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  /// Inserts before `op`, with its location.
  explicit Emitter(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Index index(mlir::Value value) { return {*this, value}; }
  Index dim(mlir::Value memref, int64_t axis);
  Index select(mlir::Value condition, Index ifTrue, Index ifFalse);
  mlir::Value both(mlir::Value left, mlir::Value right);
  /// A vector with `value` in each lane.
  mlir::Value splat(int64_t lanes, mlir::TypedAttr value);

  /// See `mc2.require`.
  void require(mlir::Value condition, const llvm::Twine &message,
               llvm::ArrayRef<Index> values);

  void loop(Index begin, Index end, Index step,
            llvm::function_ref<void(Index)> body);
  void loop(Index count, llvm::function_ref<void(Index)> body) {
    loop(0, count, 1, body);
  }
  /// A loop that carries values from `initial` to its result.
  Values fold(Index begin, Index end, Index step, mlir::ValueRange initial,
              llvm::function_ref<Values(Index, Values)> body);
  /// The same over [0, count), for one index.
  Index foldIndex(Index count, Index initial,
                  llvm::function_ref<Index(Index, Index)> body);

  void when(mlir::Value condition, llvm::function_ref<void()> then,
            llvm::function_ref<void()> otherwise = nullptr);
  Values choose(mlir::Value condition, llvm::function_ref<Values()> then,
                llvm::function_ref<Values()> otherwise);
  Index chooseIndex(mlir::Value condition, llvm::function_ref<Index()> then,
                    Index otherwise);

  /// Gives an empty region a block, and runs `body` inside it.
  void fill(mlir::Region &region, mlir::TypeRange argumentTypes,
            llvm::function_ref<void(mlir::ValueRange)> body);
};

/// `text` as a message of `mc2.require` in which nothing stands for a value.
std::string escapeMessage(llvm::StringRef text);

} // namespace mc2

#endif // MC2_COMPILER_BUILDER_EMITTER_H
