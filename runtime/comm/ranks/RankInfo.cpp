#include "runtime/comm/ranks/RankInfo.h"

namespace mc2::runtime {

std::vector<RankInfo> takeRankInfos(std::string_view bytes) {
  std::vector<RankInfo> infos;
  while (std::optional<RankInfo> info = takeFrom<RankInfo>(bytes))
    infos.push_back(*info);
  return infos;
}

void checkRankInfos(std::span<const RankInfo> infos, int ranks) {
  if (std::ssize(infos) != ranks)
    reject("the handshake gave {} ranks, not {}", infos.size(), ranks);
  const RankInfo *failed = nullptr;
  for (int rank = 0; rank < ranks; ++rank) {
    const RankInfo &info = infos[rank];
    if (std::optional<std::string> misfit = info.misfit(ranks))
      reject("{}", *misfit);
    if (info.rank != rank)
      reject("the handshake has {} in place {}", info.name(), rank);
    // A rank may only have seen another one fail.
    if (info.status != MC2_OK && (!failed || failed->status == MC2_PEER_FAILED))
      failed = &info;
  }
  if (failed)
    throw failed->error();
  for (const RankInfo &info : infos)
    if (info.bufferMegabytes != infos[0].bufferMegabytes)
      reject("HCCL_BUFFSIZE is {} on {}, but {} on {}", info.bufferMegabytes,
             info.name(), infos[0].bufferMegabytes, infos[0].name());
  for (const RankInfo &info : infos)
    if (info.encryptsData != infos[0].encryptsData)
      reject("MC2_ENCRYPTION is {} on {}, but not on {}",
             info.encryptsData ? "on" : "off", info.name(), infos[0].name());
}

} // namespace mc2::runtime
