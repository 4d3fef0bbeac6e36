// Memory access, functions and threads in generated code.
#ifndef MC2_COMPILER_TARGET_CPUEMITTER_H
#define MC2_COMPILER_TARGET_CPUEMITTER_H

#include "compiler/support/Emitter.h"
#include "compiler/target/CpuTarget.h"

#include "mlir/IR/SymbolTable.h"

namespace mc2 {

inline constexpr int64_t cacheLineBytes = 64;

class CpuEmitter;

/// The address of an element. 16-bit floats are loaded and stored as integers:
/// LLVM would otherwise move them through conversions that flush subnormals. An
/// i1 takes a byte.
class Pointer {
public:
  Pointer(CpuEmitter &b, mlir::Value address, mlir::Type element)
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

  CpuEmitter *b;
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

  /// A vector is a row that repeats.
  Rows rows() const { return {first, sizes.size() == 1 ? 0 : strides.front()}; }
};

class CpuEmitter : public Emitter {
public:
  CpuEmitter(mlir::Operation *op, const CpuTarget &target,
             mlir::SymbolTable &symbols)
      : Emitter(op), target(target), symbols(symbols) {}

  const CpuTarget &getTarget() const { return target; }
  mlir::Type getPointerType();
  Pointer pointer(mlir::Value address, mlir::Type element) {
    return {*this, address, element};
  }
  Pointer null(mlir::Type element);
  Strided inspect(mlir::Value memref);
  using Emitter::select;
  Pointer select(mlir::Value condition, Pointer ifTrue, Pointer ifFalse);

  /// A vector with `value` in each lane.
  mlir::Value splat(int64_t lanes, mlir::TypedAttr value);

  /// Covers [0, count) with whole vectors and then single lanes, so that
  /// nothing past the end is touched. `body` takes the position and the lanes.
  void forEachVector(Index count,
                     llvm::function_ref<void(Index, int64_t)> body);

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
  const CpuTarget &target;
  mlir::SymbolTable &symbols;
};

} // namespace mc2

#endif // MC2_COMPILER_TARGET_CPUEMITTER_H
