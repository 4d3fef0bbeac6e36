#include "compiler/backends/cpu/matmul/Matmul.h"

#include "compiler/backends/common/TensorCoreModel.h"
#include "compiler/backends/cpu/matmul/Int8.h"
#include "compiler/backends/cpu/matmul/MatmulLoops.h"
#include "dialects/mc2rt/Ops.h"

using namespace mlir;

namespace mc2::cpu {

/// A sum of integers needs no order, so it is one chain over words of terms.
static Value planWords(CpuEmitter &b, Index terms) {
  return rt::PlanOp::create(b, b.getType<PlanType>(),
                            ceilDiv(terms, termsPerWord).get(b),
                            b.getAttr<HalvingAttr>(MC2_MAX_INT8_TERMS));
}

void emitMatmul(CpuEmitter &b, kernel::MatmulOp op,
                MatmulScheduleAttr schedule) {
  PanelLayout layout = choosePanelLayout(b, op.getStep(), op.getInit());
  if (op.getScale())
    layout = {b.getF32Type(), layout.columns, /*rowGroup=*/1};
  auto pack = [&](const Strided &source, Pointer packed) {
    if (op.getScale())
      packCodes(b, Weights(source, /*transposed=*/false), packed);
    else
      packWeights(b, layout, source, op.getTransposed(), packed);
  };

  Strided lhs = b.inspect(op.getLhs());
  Weights weights = Weights::of(b.inspect(op.getRhs()),
                                op.getMatrix() ? b.index(op.getMatrix()) : 0,
                                op.getTransposed());
  Pointer packed = findPacked(b, op, {layout.columns, layout.rowGroup}, pack);
  // Both orders read one layout, so packed weights serve either.
  if (op.getTensorCores())
    return emitTensorCoreModel(b, op, b.lanes, [&](Index k, Index column) {
      return b.select(packed.isNull(), weights.at(k, column),
                      layout.getElement(packed, weights.rows, k, column));
    });
  Matmul matmul{
      .schedule = schedule,
      .arithmetic = {&op.getStep(), &op.getCombine(), op.getInit(), layout},
      .lhs = {lhs.rows(), std::nullopt, lhs.sizes[0]},
      .weights = weights,
      .packedWeights = packed,
      .column = op.getFirstColumn() ? b.index(op.getFirstColumn()) : 0,
      .columns = weights.columns,
      .plan = op.getPlan() ? op.getPlan() : planWords(b, weights.rows),
      .seed = op.getSeed()};
  if (op.getScale())
    matmul.scales = Scales::of(b, op);
  std::optional<Pointer> rows;
  if (op.getRows())
    rows = b.inspect(op.getRows()).first;
  if (op.isPartial()) {
    Strided slot = b.inspect(op.getOut());
    matmul.lhs = {lhs.rows(), rows, slot.sizes[0]};
    matmul.columns = slot.sizes[2];
    matmul.partials = slot;
  } else {
    matmul.finish = Finish::of(b, op.getFinish(), op.getExtras(), op.getOuts());
    matmul.resultRows = rows;
  }
  emitMatmulLoops(b, matmul);
}

} // namespace mc2::cpu
