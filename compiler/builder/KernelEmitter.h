// Memory access, functions and threads in generated code.
#ifndef MC2_COMPILER_BUILDER_KERNELEMITTER_H
#define MC2_COMPILER_BUILDER_KERNELEMITTER_H

#include "compiler/builder/Lanes.h"

#include "mlir/IR/SymbolTable.h"

namespace mc2 {

inline constexpr int64_t cacheLineBytes = 64;

class KernelEmitter;

/// The address of an element. 16-bit floats are loaded and stored as integers:
/// LLVM would otherwise move them through conversions that flush subnormals. An
/// i1 takes a byte.
class Pointer {
public:
  Pointer(KernelEmitter &b, mlir::Value address, mlir::Type element)
      : b(&b), address(address), element(element) {}

  mlir::Value get() const { return address; }
  mlir::Type getElementType() const { return element; }
  int64_t getElementBytes() const;
  Pointer as(mlir::Type newElement) const { return {*b, address, newElement}; }
  Pointer operator+(Index elements) const;
  mlir::Value isNull() const;
  Index toIndex() const;

  mlir::Value load(int64_t lanes) const;
  /// Reads only the lanes in `mask`; the others are zero.
  mlir::Value loadMasked(mlir::Value mask) const;
  void store(mlir::Value vector) const;
  /// At a vector of offsets, in i64.
  mlir::Value gather(mlir::Value offsets) const;
  void scatter(mlir::Value offsets, mlir::Value vector) const;
  Index loadIndex() const;
  void storeIndex(Index value) const;
  enum class Cache { First, Second };
  /// The address need not be valid.
  void prefetch(Cache cache = Cache::Second) const;

private:
  mlir::Value addressesAt(mlir::Value offsets) const;

  KernelEmitter *b;
  mlir::Value address;
  mlir::Type element;
};

/// Evenly spaced rows of consecutive elements.
struct Rows {
  Pointer first;
  Index stride;

  Pointer operator[](Index row) const { return first + row * stride; }
  Rows from(Index row, Index column = 0) const {
    return {(*this)[row] + column, stride};
  }
};

/// The address and layout of a memref.
struct Strided {
  Pointer first;
  llvm::SmallVector<Index, 3> sizes, strides;

  /// The address of the element whose first indices are these.
  Pointer at(llvm::ArrayRef<Index> indices) const;
  /// A vector is a row that repeats.
  Rows rows() const { return {first, sizes.size() == 1 ? 0 : strides.front()}; }
};

class KernelEmitter : public Emitter {
public:
  KernelEmitter(mlir::Operation *op, mlir::SymbolTable &symbols)
      : Emitter(op), symbols(symbols) {}

  mlir::Type getPointerType();
  Pointer pointer(mlir::Value address, mlir::Type element) {
    return {*this, address, element};
  }
  Pointer null(mlir::Type element);
  Strided inspect(mlir::Value memref);
  using Emitter::select;
  Pointer select(mlir::Value condition, Pointer ifTrue, Pointer ifFalse);

  /// `body` takes the task and its thread. See `mc2rt.parallel`.
  void parallel(Index tasks, Index cost,
                llvm::function_ref<void(Index, Index)> body);
  Index threadCount();

  /// Runs `body` with `bytes` of scratch, aligned to a cache line.
  void withScratch(Index bytes, llvm::function_ref<void(Pointer)> body);

  struct Function {
    llvm::StringRef name;
    /// Beyond those of the target.
    llvm::StringRef features;
    bool isPublic = false;
  };
  /// Adds a function to the module, and returns the name that it got.
  mlir::StringAttr define(const Function &function,
                          mlir::TypeRange argumentTypes,
                          llvm::function_ref<Values(mlir::ValueRange)> body);
  /// Defines a function, which has the registers to itself, and calls it. Those
  /// that turn out equal are merged later.
  Values callOutlined(const Function &function, mlir::ValueRange arguments,
                      llvm::function_ref<Values(mlir::ValueRange)> body);

private:
  mlir::SymbolTable &symbols;
};

inline Lanes loadWidened(Emitter &b, Pointer address, int64_t lanes) {
  return widen({b, address.load(lanes)}, address.getElementType());
}

} // namespace mc2

#endif // MC2_COMPILER_BUILDER_KERNELEMITTER_H
