#include "test/cuda/driver/instructions/Instructions.h"

namespace standin {

void decodeInstruction(Builder &builder) {
  for (std::string_view modifier : {"ftz", "approx", "full"})
    if (builder.has(modifier))
      builder.refuse("." + std::string(modifier) + " could change a bit");
  for (auto decode :
       {decodeMatrix, decodeMbarrier, decodeTensorCopy, decodeMemory,
        decodeCollective, decodeMove, decodeComparison, decodeConversion,
        decodeFloat, decodeInteger, decodeBits})
    if (decode(builder))
      return;
  builder.refuse();
}

void takeRoundingToNearest(Builder &builder) {
  if (!builder.take("rn"))
    builder.refuse("without .rn, this could change a bit");
}

} // namespace standin
