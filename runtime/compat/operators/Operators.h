// CANN's MC² operators, with CANN's meaning. aclnn and mc2.npu both call these.
//
// An operator is a sequence of bundled ops and exchanges. One kernel each would
// not do: a kernel has one communicator, and the operators' types, kinds of
// scale and collectives combine into hundreds of forms.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_OPERATORS_H
#define MC2_RUNTIME_COMPAT_OPERATORS_OPERATORS_H

#include "runtime/compat/operators/Call.h"

namespace mc2::cann {

/// Does the work, and writes the outputs last. So they may overlap the inputs,
/// and each step can run again after a link has failed.
using Task = std::function<void()>;

/// Checks the call, reading no element and asking no other rank.
using Operator = Task (*)(Call &call);

// Matmuls.cpp
Task matmul(Call &call);
Task matmulAllReduce(Call &call);
Task matmulAllReduceAddRmsNorm(Call &call);
Task matmulReduceScatter(Call &call);
Task allGatherMatmul(Call &call);
Task matmulAllToAll(Call &call);
Task allToAllMatmul(Call &call);

// QuantizedSums.cpp
Task quantAllReduce(Call &call);
Task quantReduceScatter(Call &call);

// BatchMatmuls.cpp
Task allToAllAllGatherBatchMatmul(Call &call);
Task batchMatmulReduceScatterAllToAll(Call &call);

// GroupedMatmuls.cpp
Task allToAllVGroupedMatmul(Call &call);
Task groupedMatmulAllToAllV(Call &call);

// GroupedAllReduce.cpp
Task groupedMatmulAllReduce(Call &call);

// Dispatch.cpp, Combine.cpp and UpdateExpert.cpp
Task moeDistributeDispatch(Call &call);
Task moeDistributeCombine(Call &call);
Task moeDistributeCombineAddRmsNorm(Call &call);
Task moeUpdateExpert(Call &call);

// Barriers.cpp
Task distributeBarrier(Call &call);
Task moeDistributeBufferReset(Call &call);

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_OPERATORS_H
