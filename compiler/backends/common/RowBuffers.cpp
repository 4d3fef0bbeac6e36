#include "compiler/backends/common/RowBuffers.h"

using namespace mlir;

namespace mc2 {

RowBuffers::RowBuffers(KernelEmitter &b, kernel::RowsOp op, int64_t reserved)
    : b(b), scratchBytes(b, Index(reserved).get(b)) {
  auto dynamicSize = op.getLocalSizes().begin();
  for (Value buffer : op.getBody()->getArguments()) {
    auto type = cast<MemRefType>(buffer.getType());
    Strided layout{b.null(type.getElementType()),
                   {},
                   SmallVector<Index, 3>(type.getRank(), 0)};
    for (int64_t size : type.getShape())
      layout.sizes.push_back(b.index(
          ShapedType::isDynamic(size) ? *dynamicSize++ : Index(size).get(b)));
    Index elements = b.index(Index(1).get(b));
    for (int64_t axis = type.getRank(); axis-- > op.getDepth();)
      layout.strides[axis] =
          std::exchange(elements, elements * layout.sizes[axis]);
    locals.try_emplace(buffer, layout, scratchBytes);
    scratchBytes =
        scratchBytes +
        roundUp(elements * layout.first.getElementBytes(), cacheLineBytes);
  }
}

Index RowBuffers::sizeOf(Value buffer, int64_t axis) const {
  auto local = locals.find(buffer);
  return local == locals.end() ? b.dim(buffer, axis)
                               : local->second.first.sizes[axis];
}

Strided RowBuffers::locate(Value buffer, Pointer scratch) const {
  auto local = locals.find(buffer);
  if (local == locals.end())
    return b.inspect(buffer);
  auto [layout, offset] = local->second;
  layout.first = (scratch + offset).as(layout.first.getElementType());
  return layout;
}

} // namespace mc2
