// What a rank hears after it has sent its card. The other end first sends its
// own name. It then answers each card with a status, followed by all cards or
// by the text of the error.
#ifndef MC2_RUNTIME_STARTUP_ANSWER_H
#define MC2_RUNTIME_STARTUP_ANSWER_H

#include "runtime/ranks/Card.h"

namespace mc2::runtime {

inline std::string encodeRefusal(const Error &error) {
  return std::string(asBytes<int32_t>(error.status())) + error.what();
}

inline std::string encodeCards(std::span<const Card> cards) {
  std::string answer(asBytes<int32_t>(MC2_OK));
  for (const Card &card : cards)
    answer += asBytes(card);
  return answer;
}

/// Empty if the answer has cards.
inline std::optional<SharedError> decodeRefusal(std::string_view answer) {
  if (int32_t status = takeFrom<int32_t>(answer).value_or(MC2_OK))
    return SharedError(failureOf(status), std::string(answer));
  return std::nullopt;
}

/// Throws if the answer is a refusal.
inline std::vector<Card> decodeCards(std::string_view answer) {
  if (std::optional<SharedError> refusal = decodeRefusal(answer))
    throw SharedError(*refusal);
  takeFrom<int32_t>(answer);
  return takeCards(answer);
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_STARTUP_ANSWER_H
