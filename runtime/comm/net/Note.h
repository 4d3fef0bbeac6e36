// What control links carry.
#ifndef MC2_RUNTIME_COMM_NET_NOTE_H
#define MC2_RUNTIME_COMM_NET_NOTE_H

#include "runtime/comm/ranks/RankState.h"

namespace mc2::runtime {

/// A message, which some text may follow.
struct Note {
  enum Kind : int32_t {
    /// The caller is `rank`, on its call number `value`.
    Hello,
    /// The sender has stopped all epochs before `epoch`, because the link
    /// between `rank` and `otherRank` failed, and holds for `value` ms more.
    Pause,
    /// The sender has opened its data links for `epoch`. The text is the
    /// Address at which higher ranks connect.
    Offer,
    /// `value` is the sender's RankState::report.
    Report,
    /// `rank` has failed with status `value`.
    Fail,
    Bye,
    /// Asks for an Answer: `value` is the sender's RankState::awaited.
    Query,
    Answer,
  };

  Kind kind;
  int32_t rank = 0, otherRank = 0, unused = 0;
  uint64_t epoch = 0, value = 0;
  /// Filled in by `send`.
  uint64_t returnedCalls = 0;
};

/// Takes one off the front of `message`, unless it is damaged.
inline std::optional<Note> takeNote(std::string_view &message, int ranks) {
  std::optional<Note> note = takeFrom<Note>(message);
  if (!note || note->kind < Note::Hello || note->kind > Note::Answer ||
      std::min(note->rank, note->otherRank) < 0 ||
      std::max(note->rank, note->otherRank) >= ranks ||
      note->epoch > Epoch::last)
    return std::nullopt;
  return note;
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_NOTE_H
