// What a rank hears after it has sent its info. The other end first sends its
// own name. It then answers each info with a status, followed by all infos or
// by the text of the error.
#ifndef MC2_RUNTIME_COMM_STARTUP_ANSWER_H
#define MC2_RUNTIME_COMM_STARTUP_ANSWER_H

#include "runtime/comm/ranks/RankInfo.h"

namespace mc2::runtime {

inline std::string encodeRefusal(const Error &error) {
  return std::string(asBytes<int32_t>(error.status())) + error.what();
}

inline std::string encodeRankInfos(std::span<const RankInfo> infos) {
  std::string answer(asBytes<int32_t>(MC2_OK));
  for (const RankInfo &info : infos)
    answer += asBytes(info);
  return answer;
}

/// Empty if the answer has infos.
inline std::optional<SharedError> decodeRefusal(std::string_view answer) {
  if (int32_t status = takeFrom<int32_t>(answer).value_or(MC2_OK))
    return SharedError(failureOf(status), std::string(answer));
  return std::nullopt;
}

/// Throws if the answer is a refusal.
inline std::vector<RankInfo> decodeRankInfos(std::string_view answer) {
  if (std::optional<SharedError> refusal = decodeRefusal(answer))
    throw SharedError(*refusal);
  takeFrom<int32_t>(answer);
  return takeRankInfos(answer);
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_STARTUP_ANSWER_H
