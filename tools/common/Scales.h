// The scales of quantised weights, as files have them and as ops take them.
#ifndef MC2_TOOLS_COMMON_SCALES_H
#define MC2_TOOLS_COMMON_SCALES_H

#include "tools/common/ShardedCall.h"

namespace mc2::harness {

/// An op on quantised weights has this before the name of its plain form.
inline constexpr std::string_view quantizedPrefix = "weight_quant_";

/// Gives `scale` and `offset` a column for each of w's. If they have several
/// rows that divide those of w, and there is no `group`, it follows from that.
void fitScalesToWeights(CallRequest &request);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_SCALES_H
