// The meaning of each instruction, after NVIDIA's manual of the PTX ISA.
#ifndef MC2_TEST_CUDA_DRIVER_INSTRUCTIONS_INSTRUCTIONS_H
#define MC2_TEST_CUDA_DRIVER_INSTRUCTIONS_INSTRUCTIONS_H

#include "test/cuda/driver/ptx/Builder.h"

namespace standin {

class Mbarrier;

/// Adds the builder's statement to its kernel, or refuses it.
void decodeInstruction(Builder &builder);

// Each of these returns whether the opcode is of its family.
bool decodeMatrix(Builder &builder);
bool decodeMbarrier(Builder &builder);
bool decodeTensorCopy(Builder &builder);
bool decodeMemory(Builder &builder);
bool decodeCollective(Builder &builder);
bool decodeMove(Builder &builder);
bool decodeComparison(Builder &builder);
bool decodeConversion(Builder &builder);
bool decodeFloat(Builder &builder);
bool decodeInteger(Builder &builder);
bool decodeBits(Builder &builder);

/// Takes the low bytes of `source` as a value of `type`, and extends or cuts it
/// to the width of `result`.
void emitResize(Builder &builder, Register result, Register source, Type type);

/// Gives the 64 bits of an address operand, with its offset.
Register emitAddress(Builder &builder, const Operand &address);

/// The mbarrier at the lane's address in shared memory, which must be valid.
Mbarrier &mbarrierAt(Warp &warp, const Instruction &instruction,
                     Register address, unsigned lane);

/// Refuses an instruction that does not round to the nearest, with ties to
/// even.
void takeRoundingToNearest(Builder &builder);

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_INSTRUCTIONS_INSTRUCTIONS_H
