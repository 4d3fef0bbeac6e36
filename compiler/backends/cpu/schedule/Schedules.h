// The mc2cpu dialect, whose attributes are the schedules of this back end.
#ifndef MC2_COMPILER_BACKENDS_CPU_SCHEDULE_SCHEDULES_H
#define MC2_COMPILER_BACKENDS_CPU_SCHEDULE_SCHEDULES_H

#include "abi/Targets.h"
#include "dialects/mc2k/Ops.h"

#include "mlir/IR/BuiltinOps.h"

#include "compiler/backends/cpu/schedule/Dialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "compiler/backends/cpu/schedule/Schedules.h.inc"

namespace mc2::cpu {

/// Returns the target if this back end serves it. Otherwise reports an error.
const Target *findCpuTarget(mlir::ModuleOp module, llvm::StringRef name);

/// Reports each kernel op whose schedule is missing, or does not suit `target`.
mlir::LogicalResult verifySchedules(mlir::ModuleOp module,
                                    const Target &target);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_SCHEDULE_SCHEDULES_H
