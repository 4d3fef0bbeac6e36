#include "runtime/comm/net/RetryRules.h"

namespace mc2::runtime {

static std::optional<std::string> refuseOnA3(const Settings &settings,
                                             const Peers &peers) {
  std::string_view soc = settings.profile->name;
  if (settings.expansionMode == "AIV")
    return fmt::format("{} does not re-execute in AIV mode", soc);
  for (int rank = 1; rank < peers.size(); ++rank) {
    const RankInfo &info = peers.info(rank);
    if (info.supernode != peers.info(0).supernode)
      return fmt::format(
          "{} does not re-execute across supernodes, and ranks 0 "
          "and {} are in different ones",
          soc, rank);
    for (int other = 0; other < rank; ++other)
      if (info.sharesMemoryWith(peers.info(other)))
        return fmt::format("{} re-executes only if all traffic is between "
                           "servers, and ranks {} and {} share one",
                           soc, other, rank);
  }
  return std::nullopt;
}

std::optional<std::string> refuseRetry(const Settings &settings,
                                       const Peers &peers, int rank,
                                       int otherRank) {
  if (settings.profile->retry == RetrySupport::None)
    return fmt::format("{} (MC2_SOC) does not support re-execution",
                       settings.profile->name);
  if (settings.profile->retry == RetrySupport::BetweenServersOnly)
    if (std::optional<std::string> refusal = refuseOnA3(settings, peers))
      return refusal;
  if (peers.info(rank).supernode != peers.info(otherRank).supernode) {
    if (!settings.retry.betweenSupernodes)
      return "retry is off across supernodes (L2 of HCCL_OP_RETRY_ENABLE)";
  } else if (!settings.retry.betweenServers) {
    return "retry is off between servers (L1 of HCCL_OP_RETRY_ENABLE)";
  }
  return std::nullopt;
}

} // namespace mc2::runtime
