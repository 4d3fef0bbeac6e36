// Reading plans and received parts in generated code.
#ifndef MC2_COMPILER_BACKENDS_COMMON_PLANREADER_H
#define MC2_COMPILER_BACKENDS_COMMON_PLANREADER_H

#include "compiler/builder/KernelEmitter.h"
#include "compiler/builder/Matrices.h"
#include "dialects/mc2rt/Ops.h"

namespace mc2 {

/// See mc2_step.
struct Step {
  Index begin, end, start, merges, level, output;
};

class PlanReader {
public:
  PlanReader(KernelEmitter &b, mlir::Value plan)
      : b(b), size(rt::PlanSizeOp::create(b, b.getIndexType(), b.getIndexType(),
                                          plan)) {}

  Index steps() { return b.index(size.getSteps()); }
  Index levels() { return b.index(size.getLevels()); }

  Step operator[](Index position) {
    llvm::SmallVector<mlir::Type> fields(6, b.getIndexType());
    auto op =
        rt::PlanStepOp::create(b, fields, size.getPlan(), position.get(b));
    return {b.index(op.getBegin()), b.index(op.getEnd()),
            b.index(op.getStart()), b.index(op.getMerges()),
            b.index(op.getLevel()), b.index(op.getOutput())};
  }

private:
  KernelEmitter &b;
  rt::PlanSizeOp size;
};

inline Rows readPart(KernelEmitter &b, mlir::Value parts, Index position,
                     mlir::Type element) {
  auto op = rt::PartOp::create(b, getRowsType(element), b.getIndexType(),
                               b.getIndexType(), parts, position.get(b));
  return b.inspect(op.getPart()).rows();
}

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_PLANREADER_H
