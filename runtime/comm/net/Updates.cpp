#include "runtime/comm/net/Updates.h"

#include <algorithm>

namespace mc2::runtime {

std::span<std::byte> Replica::bytesOf(const Update &update) const {
  std::span<std::byte> area =
      update.kind == Update::WriteBuffer
          ? buffer
          : std::as_writable_bytes(std::span(progress, 1));
  bool isStore = update.kind == Update::Store;
  uint64_t bytes = isStore ? sizeof(Counter) : update.value;
  if (update.kind > Update::WriteBuffer || update.offset > area.size() ||
      bytes > area.size() - update.offset ||
      (isStore && update.offset % sizeof(Counter) != 0))
    fail(MC2_LINK_FAILED,
         "an update of kind {} for {} bytes at {} does not fit in {} bytes",
         static_cast<uint64_t>(update.kind), bytes, update.offset, area.size());
  return area.subspan(update.offset, bytes);
}

/// Copies as much as fits, and drops that from both.
static size_t move(std::span<const std::byte> &from, std::span<std::byte> &to) {
  size_t bytes = std::min(from.size(), to.size());
  std::copy_n(from.data(), bytes, to.data());
  from = from.subspan(bytes);
  to = to.subspan(bytes);
  return bytes;
}

size_t UpdateWriter::fill(std::span<std::byte> frame) {
  std::span<std::byte> room = frame;
  while (!queue.empty() && !room.empty()) {
    const Update &update = queue.front();
    std::span<const std::byte> payload;
    if (update.kind != Update::Store)
      payload = source.bytesOf(update);
    std::span<const std::byte> rest =
        bytesDone < sizeof update
            ? std::as_bytes(std::span(&update, 1)).subspan(bytesDone)
            : payload.subspan(bytesDone - sizeof update);
    bytesDone += move(rest, room);
    if (bytesDone == sizeof update + payload.size()) {
      queue.pop_front();
      bytesDone = 0;
    }
  }
  return frame.size() - room.size();
}

void UpdateReader::apply(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (!payloadLeft.empty()) {
      move(bytes, payloadLeft);
      continue;
    }
    std::span<std::byte> room =
        std::as_writable_bytes(std::span(&header, 1)).subspan(headerBytes);
    headerBytes = (headerBytes + move(bytes, room)) % sizeof header;
    if (!room.empty())
      return;
    std::span<std::byte> target = mirror.bytesOf(header);
    if (header.kind == Update::Store)
      *reinterpret_cast<Counter *>(target.data()) = header.value;
    else
      payloadLeft = target;
  }
}

} // namespace mc2::runtime
