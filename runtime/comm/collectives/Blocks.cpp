#include "runtime/comm/collectives/Blocks.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Sizes.h"

namespace mc2::runtime {

Block toBlock(const void *data, int64_t count, mc2_dtype type,
              std::string_view name, int64_t offset) {
  if (!isKnown(type))
    reject("there is no element type {}", static_cast<int>(type));
  if (count < 0 || count > maxElements)
    reject("{} has the impossible count {}", name, count);
  if (count == 0)
    return {};
  if (offset < 0 || offset > maxElements)
    reject("{} has the impossible offset {}", name, offset);
  if (!data)
    reject("{} is null, but must have {} elements", name, count);
  return {static_cast<std::byte *>(const_cast<void *>(data)) +
              offset * bytesOf(type),
          static_cast<size_t>(count * bytesOf(type))};
}

Blocks::Blocks(int ranks, const void *data, int64_t count, mc2_dtype type,
               std::string_view name)
    : blocks(ranks) {
  for (int rank = 0; rank < ranks; ++rank)
    blocks[rank] = toBlock(data, count, type, name, rank * count);
}

Blocks::Blocks(int ranks, const void *data, const int64_t *counts,
               const int64_t *offsets, mc2_dtype type, std::string_view name)
    : blocks(ranks) {
  if (!counts || !offsets)
    reject("the {} of {} are null", counts ? "offsets" : "counts", name);
  for (int rank = 0; rank < ranks; ++rank)
    blocks[rank] = toBlock(data, counts[rank], type, name, offsets[rank]);
}

int64_t Blocks::longest() const {
  return std::ssize(std::ranges::max(blocks, {}, &Block::size));
}

static bool overlap(Block left, Block right) {
  std::less<> isBefore;
  return !left.empty() && !right.empty() &&
         isBefore(left.data(), right.data() + right.size()) &&
         isBefore(right.data(), left.data() + left.size());
}

bool Blocks::contains(Block block) const {
  bool found = false;
  for (Block each : blocks) {
    if (!overlap(each, block))
      continue;
    if (each.data() != block.data() || each.size() != block.size())
      reject("the output overlaps the input, but neither is one rank's block "
             "of the other");
    found = true;
  }
  return found;
}

void Blocks::requireApartFrom(const Blocks &others) const {
  for (Block each : blocks)
    for (Block other : others.blocks)
      if (overlap(each, other))
        reject("the output overlaps the input");
}

void Blocks::requireDistinct() const {
  for (size_t rank = 0; rank < blocks.size(); ++rank)
    for (size_t other = 0; other < rank; ++other)
      if (overlap(blocks[rank], blocks[other]))
        reject("the output's blocks for ranks {} and {} overlap", other, rank);
}

} // namespace mc2::runtime
