// Reads and writes the structs of abi/kernel_abi.h in generated code. Every
// field there has eight bytes, so offsets on the host hold for the target too.
#ifndef MC2_COMPILER_CONVERSION_TO_LLVM_ABIBUILDER_H
#define MC2_COMPILER_CONVERSION_TO_LLVM_ABIBUILDER_H

#include "compiler/builder/Emitter.h"

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace mc2 {

class AbiBuilder : public Emitter {
public:
  AbiBuilder(mlir::Operation *op, const mlir::LLVMTypeConverter &types)
      : Emitter(op), types(types) {}

  mlir::Type getPointerType();
  mlir::Type toLLVM(mlir::Type type);
  /// `value` with the type that it will have in the LLVM dialect, and back.
  mlir::Value toLLVM(mlir::Value value);
  mlir::Value fromLLVM(mlir::Value value, mlir::Type type);
  mlir::Value constant(int64_t value);

  mlir::Value addressOf(mlir::Value base, size_t offset);
  /// Element `index` of an array of structs of `size` bytes.
  mlir::Value element(mlir::Value array, mlir::Value index, size_t size);
  mlir::Value loadPointer(mlir::Value base, size_t offset);
  mlir::Value loadInteger(mlir::Value base, size_t offset);
  mlir::Value loadIndex(mlir::Value base, size_t offset);
  void store(mlir::Value value, mlir::Value base, size_t offset);

  /// As an `mc2_matrix`. A null one is absent.
  void storeMatrix(mlir::Value matrix, mlir::Value base, size_t offset);

  /// Room in the frame of the enclosing function.
  mlir::Value allocateOnStack(mlir::Type type);

  /// Strides that `type` fixes are taken from it.
  mlir::Value makeMemRef(mlir::MemRefType type, mlir::Value data,
                         mlir::ValueRange sizes, mlir::ValueRange strides);

  /// Calls the function at `offset` in `context`. `result` may be null.
  mlir::Value call(mlir::Value context, size_t offset, mlir::Type result,
                   mlir::ValueRange arguments);
  /// The same for a function that returns a pointer, or fails.
  mlir::Value callOrReturn(mlir::Value context, size_t offset,
                           mlir::ValueRange arguments);

private:
  const mlir::LLVMTypeConverter &types;
};

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_LLVM_ABIBUILDER_H
