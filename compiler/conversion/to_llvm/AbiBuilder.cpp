#include "compiler/conversion/to_llvm/AbiBuilder.h"

#include "abi/kernel_abi.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace mc2 {

Type AbiBuilder::getPointerType() { return getType<LLVM::LLVMPointerType>(); }

Value AbiBuilder::fromLLVM(Value value, Type type) {
  if (value.getType() == type)
    return value;
  Values results;
  createOrFold<UnrealizedConversionCastOp>(results, type, value);
  return results.front();
}

Type AbiBuilder::toLLVM(Type type) {
  // The types of our dialects, which the converter lacks, are all pointers.
  Type converted = types.convertType(type);
  return converted ? converted : getPointerType();
}

Value AbiBuilder::toLLVM(Value value) {
  return fromLLVM(value, toLLVM(value.getType()));
}

Value AbiBuilder::constant(int64_t value) {
  return LLVM::ConstantOp::create(*this, getI64Type(), value);
}

Value AbiBuilder::addressOf(Value base, size_t offset) {
  return LLVM::GEPOp::create(
      *this, getPointerType(), getI8Type(), toLLVM(base),
      ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(offset)});
}

Value AbiBuilder::element(Value array, Value index, size_t size) {
  return LLVM::GEPOp::create(*this, getPointerType(),
                             LLVM::LLVMArrayType::get(getI8Type(), size), array,
                             ValueRange(toLLVM(index)));
}

Value AbiBuilder::loadPointer(Value base, size_t offset) {
  return LLVM::LoadOp::create(*this, getPointerType(), addressOf(base, offset));
}

Value AbiBuilder::loadInteger(Value base, size_t offset) {
  return LLVM::LoadOp::create(*this, getI64Type(), addressOf(base, offset));
}

Value AbiBuilder::loadIndex(Value base, size_t offset) {
  return fromLLVM(loadInteger(base, offset), getIndexType());
}

void AbiBuilder::store(Value value, Value base, size_t offset) {
  Value converted = toLLVM(value);
  LLVM::StoreOp::create(*this, converted, addressOf(base, offset));
}

void AbiBuilder::storeMatrix(Value matrix, Value base, size_t offset) {
  Value null = LLVM::ZeroOp::create(*this, getPointerType());
  Values fields{null, constant(-1), constant(0), constant(0)};
  if (matrix) {
    MemRefDescriptor descriptor(toLLVM(matrix));
    fields = {descriptor.bufferPtr(*this, getLoc(), types,
                                   cast<MemRefType>(matrix.getType())),
              descriptor.size(*this, getLoc(), 0),
              descriptor.size(*this, getLoc(), 1),
              descriptor.stride(*this, getLoc(), 0)};
  }
  std::array places{offsetof(mc2_matrix, data), offsetof(mc2_matrix, rows),
                    offsetof(mc2_matrix, columns),
                    offsetof(mc2_matrix, row_stride)};
  for (auto [field, place] : llvm::zip_equal(fields, places))
    store(field, base, offset + place);
}

Value AbiBuilder::allocateOnStack(Type type) {
  // Anywhere but in the entry block, it would grow the stack in each iteration.
  InsertionGuard guard(*this);
  auto function =
      getBlock()->getParent()->getParentOfType<FunctionOpInterface>();
  setInsertionPointToStart(&function.front());
  return LLVM::AllocaOp::create(*this, getPointerType(), type, constant(1));
}

Value AbiBuilder::makeMemRef(MemRefType type, Value data, ValueRange sizes,
                             ValueRange strides) {
  auto descriptor =
      MemRefDescriptor::poison(*this, getLoc(), types.convertType(type));
  descriptor.setAllocatedPtr(*this, getLoc(), data);
  descriptor.setAlignedPtr(*this, getLoc(), data);
  descriptor.setConstantOffset(*this, getLoc(), 0);
  SmallVector<int64_t> fixed = type.getStridesAndOffset().first;
  for (unsigned axis = 0; axis < type.getRank(); ++axis) {
    descriptor.setSize(*this, getLoc(), axis, toLLVM(sizes[axis]));
    descriptor.setStride(*this, getLoc(), axis,
                         ShapedType::isStatic(fixed[axis])
                             ? constant(fixed[axis])
                             : toLLVM(strides[axis]));
  }
  return fromLLVM(descriptor, type);
}

Value AbiBuilder::call(Value context, size_t offset, Type result,
                       ValueRange arguments) {
  Values operands{loadPointer(context, offset), context};
  for (Value argument : arguments)
    operands.push_back(toLLVM(argument));
  auto type = LLVM::LLVMFunctionType::get(
      result ? result : getType<LLVM::LLVMVoidType>(),
      llvm::to_vector(ValueRange(operands).drop_front().getTypes()));
  return LLVM::CallOp::create(*this, type, operands).getResult();
}

Value AbiBuilder::callOrReturn(Value context, size_t offset,
                               ValueRange arguments) {
  Value result = call(context, offset, getPointerType(), arguments);
  rt::ReturnIfNullOp::create(*this, result);
  return result;
}

} // namespace mc2
