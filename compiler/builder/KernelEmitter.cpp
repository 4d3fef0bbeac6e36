#include "compiler/builder/KernelEmitter.h"

#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

static Type getStorageType(Type element) {
  if (element.isF32() || element.isF64())
    return element;
  return IntegerType::get(element.getContext(), 8 * getElementBytes(element));
}

static Value toInteger(KernelEmitter &b, Index value) {
  return b.createOrFold<arith::IndexCastOp>(b.getI64Type(), value.get(b));
}

int64_t Pointer::getElementBytes() const {
  return mc2::getElementBytes(element);
}

Pointer Pointer::operator+(Index elements) const {
  Value offset = toInteger(*b, elements);
  return {*b,
          b->createOrFold<LLVM::GEPOp>(address.getType(),
                                       getStorageType(element), address,
                                       ValueRange(offset)),
          element};
}

Value Pointer::isNull() const {
  return LLVM::ICmpOp::create(*b, LLVM::ICmpPredicate::eq, address,
                              b->null(element).get());
}

Index Pointer::toIndex() const {
  return b->index(arith::IndexCastOp::create(
      *b, b->getIndexType(),
      LLVM::PtrToIntOp::create(*b, b->getI64Type(), address)));
}

Value Pointer::load(int64_t lanes) const {
  return LLVM::LoadOp::create(*b,
                              VectorType::get(lanes, getStorageType(element)),
                              address, getElementBytes());
}

Value Pointer::loadMasked(Value mask) const {
  int64_t lanes = cast<VectorType>(mask.getType()).getNumElements();
  Value zeros = b->splat(lanes, b->getZeroAttr(getStorageType(element)));
  return LLVM::MaskedLoadOp::create(*b, zeros.getType(), address, mask, zeros,
                                    getElementBytes());
}

void Pointer::store(Value vector) const {
  LLVM::StoreOp::create(*b, vector, address, getElementBytes());
}

Value Pointer::addressesAt(Value offsets) const {
  return LLVM::GEPOp::create(
      *b, cast<VectorType>(offsets.getType()).clone(address.getType()),
      getStorageType(element), address, ValueRange(offsets));
}

Value Pointer::gather(Value offsets) const {
  auto type =
      cast<VectorType>(offsets.getType()).clone(getStorageType(element));
  Value all = b->splat(type.getNumElements(), b->getBoolAttr(true));
  return LLVM::masked_gather::create(*b, type, addressesAt(offsets), all,
                                     ValueRange(), getElementBytes());
}

void Pointer::scatter(Value offsets, Value vector) const {
  Value all = b->splat(cast<VectorType>(offsets.getType()).getNumElements(),
                       b->getBoolAttr(true));
  LLVM::masked_scatter::create(*b, vector, addressesAt(offsets), all,
                               getElementBytes());
}

Index Pointer::loadIndex() const {
  Value loaded = LLVM::LoadOp::create(*b, b->getI64Type(), address);
  return b->index(arith::IndexCastOp::create(*b, b->getIndexType(), loaded));
}

void Pointer::storeIndex(Index value) const {
  LLVM::StoreOp::create(*b, toInteger(*b, value), address);
}

void Pointer::prefetch(Cache cache) const {
  LLVM::Prefetch::create(*b, address, /*rw=*/0,
                         /*hint=*/cache == Cache::First ? 3 : 2, /*cache=*/1);
}

Pointer Strided::at(ArrayRef<Index> indices) const {
  Pointer element = first;
  for (auto [index, stride] : llvm::zip(indices, strides))
    element = element + index * stride;
  return element;
}

Type KernelEmitter::getPointerType() {
  return getType<LLVM::LLVMPointerType>();
}

Pointer KernelEmitter::null(Type element) {
  return pointer(LLVM::ZeroOp::create(*this, getPointerType()), element);
}

Strided KernelEmitter::inspect(Value memref) {
  auto layout = memref::ExtractStridedMetadataOp::create(*this, memref);
  Value base = memref::ExtractAlignedPointerAsIndexOp::create(
      *this, layout.getBaseBuffer());
  Value address = LLVM::IntToPtrOp::create(*this, getPointerType(),
                                           toInteger(*this, index(base)));
  Type element = cast<MemRefType>(memref.getType()).getElementType();
  Strided strided{
      pointer(address, element) + index(layout.getOffset()), {}, {}};
  for (auto [size, stride] :
       llvm::zip_equal(layout.getSizes(), layout.getStrides())) {
    strided.sizes.push_back(index(size));
    strided.strides.push_back(index(stride));
  }
  return strided;
}

Pointer KernelEmitter::select(Value condition, Pointer ifTrue,
                              Pointer ifFalse) {
  return pointer(
      createOrFold<arith::SelectOp>(condition, ifTrue.get(), ifFalse.get()),
      ifTrue.getElementType());
}

void KernelEmitter::parallel(Index tasks, Index cost,
                             function_ref<void(Index, Index)> body) {
  Value count = tasks.get(*this);
  auto op = rt::ParallelOp::create(*this, count, cost.get(*this));
  fill(op.getRegion(), {getIndexType(), getIndexType()},
       [&](ValueRange arguments) {
         body(index(arguments[0]), index(arguments[1]));
       });
}

Index KernelEmitter::threadCount() {
  return index(rt::ThreadCountOp::create(*this, getIndexType()));
}

void KernelEmitter::withScratch(Index bytes, function_ref<void(Pointer)> body) {
  Value scratch = memref::AllocOp::create(
      *this, MemRefType::get({ShapedType::kDynamic}, getI8Type()),
      bytes.get(*this));
  body(inspect(scratch).first);
  memref::DeallocOp::create(*this, scratch);
}

StringAttr KernelEmitter::define(const Function &function,
                                 TypeRange argumentTypes,
                                 function_ref<Values(ValueRange)> body) {
  auto op =
      func::FuncOp::create(getLoc(), function.name, getFunctionType({}, {}));
  if (!function.isPublic) {
    op.setPrivate();
    op.setNoInline(true);
  }
  if (!function.features.empty())
    op->setAttr(attr::features, getStringAttr(function.features));
  StringAttr name = symbols.insert(op);
  fill(op.getBody(), argumentTypes, [&](ValueRange arguments) {
    Values results = body(arguments);
    func::ReturnOp::create(*this, results);
    op.setType(getFunctionType(argumentTypes, ValueRange(results).getTypes()));
  });
  return name;
}

Values KernelEmitter::callOutlined(const Function &function,
                                   ValueRange arguments,
                                   function_ref<Values(ValueRange)> body) {
  StringAttr name = define(function, arguments.getTypes(), body);
  return func::CallOp::create(*this, symbols.lookup<func::FuncOp>(name),
                              arguments)
      .getResults();
}

} // namespace mc2
