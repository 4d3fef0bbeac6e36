// The four ways in which plain collectives send data through the slots. All
// ranks call them, after posting a signature.
#ifndef MC2_RUNTIME_COMM_COLLECTIVES_ALGORITHMS_H
#define MC2_RUNTIME_COMM_COLLECTIVES_ALGORITHMS_H

#include "runtime/comm/Communicator.h"
#include "runtime/comm/collectives/Blocks.h"
#include "runtime/comm/collectives/Reduction.h"

namespace mc2::runtime {

/// Each rank's `input` goes to its block of everyone's `outputs`.
void share(Communicator &comm, Block input, const Blocks &outputs);

/// Block j of rank i's `inputs` goes to block i of rank j's `outputs`. No block
/// of any rank has more than `longest` bytes.
void exchange(Communicator &comm, const Blocks &inputs, const Blocks &outputs,
              int64_t longest);

struct Arithmetic {
  Reducer reducer;
  int64_t elementBytes;
};

/// Block j of everyone's `inputs` is combined into rank j's `output`.
void reduceToOwners(Communicator &comm, const Blocks &inputs, Block output,
                    Arithmetic arithmetic);

void reduceToAll(Communicator &comm, Block input, Block output,
                 Arithmetic arithmetic);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_COLLECTIVES_ALGORITHMS_H
