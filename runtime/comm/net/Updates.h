// What data links carry: changes to a rank's memory, for the mirrors of it.
#ifndef MC2_RUNTIME_COMM_NET_UPDATES_H
#define MC2_RUNTIME_COMM_NET_UPDATES_H

#include "runtime/comm/ranks/RankState.h"

#include <deque>

namespace mc2::runtime {

struct Update {
  enum Kind : uint64_t {
    /// Sets a counter of the Progress to `value`.
    Store,
    /// Followed by `value` bytes of the Progress, or of the buffer.
    WriteProgress,
    WriteBuffer,
  };
  Kind kind;
  uint64_t offset, value;
};

/// A rank's memory, or a mirror of it.
struct Replica {
  Progress *progress;
  std::span<std::byte> buffer;

  /// Fails if `update` reaches outside.
  std::span<std::byte> bytesOf(const Update &update) const;
};

/// Turns updates into bytes. It reads payloads late, which is safe because a
/// slot stays as it is until its readers have released it.
class UpdateWriter {
public:
  explicit UpdateWriter(Replica source) : source(source) {}

  void add(const Update &update) { queue.push_back(update); }
  bool isEmpty() const { return queue.empty(); }
  /// Returns how many bytes it put in `frame`.
  size_t fill(std::span<std::byte> frame);

private:
  Replica source;
  std::deque<Update> queue;
  /// Of the first update, header included.
  size_t bytesDone = 0;
};

/// Applies bytes, however they were cut.
class UpdateReader {
public:
  explicit UpdateReader(Replica mirror) : mirror(mirror) {}

  void apply(std::span<const std::byte> bytes);

private:
  Replica mirror;
  Update header{};
  size_t headerBytes = 0;
  std::span<std::byte> payloadLeft;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_UPDATES_H
