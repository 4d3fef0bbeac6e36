#include "runtime/comm/Schedule.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Sizes.h"

#include <algorithm>

namespace mc2::runtime {

/// Enough rows to pay for reading the weights once more.
static constexpr int64_t preferredTileRows = 256;
/// Small enough to be in a cache still when the peer reads it.
static constexpr int64_t preferredTileBytes = 2 << 20;

/// A tile must give each of a card's multiprocessors a few blocks of rows and
/// columns, so it is as large as a slot.
static constexpr int64_t preferredTileRowsOnGpus = 1024;

static constexpr int64_t preferredTilesOnLinks = 16;
/// Below these, reading the other operand once more costs too much.
static constexpr int64_t leastRowsOnLinks = 48, leastColumnsOnLinks = 256;

int64_t Schedule::ownedRows(int rank) const {
  return rowBounds[rank + 1] - rowBounds[rank];
}

void Schedule::agreeOnGather(Signature signature,
                             const mc2_collective &collective) {
  signature.rows = collective.output_rows;
  std::span<const int64_t> bounds =
      comm->agree(signature, collective.input_rows);
  if (bounds.back() != collective.output_rows)
    reject("the ranks hold {} rows in all, but the result has {}",
           bounds.back(), collective.output_rows);
  rowBounds.assign(bounds.begin(), bounds.end());
}

void Schedule::agreeOnSum(Signature signature,
                          const mc2_collective &collective) {
  signature.rows = collective.input_rows;
  signature.leaf = collective.leaf;
  std::span<const int64_t> bounds = comm->agree(signature, collective.terms);
  ownShard = {bounds[comm->rank()], collective.terms, bounds.back()};
  // Integers add up to the same in any order.
  bool isExact = collective.part_type == MC2_I32;
  if (isExact && ownShard.total > MC2_MAX_INT8_TERMS)
    reject("K is {} over all ranks, but a sum of more than {} products of int8 "
           "could overflow an int32",
           ownShard.total, static_cast<int>(MC2_MAX_INT8_TERMS));
  if (collective.leaf == MC2_TENSOR_CORE_ORDER ||
      (comm->currentLevel() == invariantLevel && !isExact))
    planSplit(collective.leaf, bounds, comm->rank(), plan);
  else
    planChainPerRank(bounds, comm->rank(), plan);

  bool scatters = collective.kind == MC2_REDUCE_SCATTER;
  int64_t group = scatters ? std::max<int64_t>(collective.row_group, 1) : 1;
  rowBounds.assign(1, 0);
  for (int rank = 0; rank < comm->size(); ++rank)
    rowBounds.push_back(
        rowBounds.back() +
        group * evenShare(collective.input_rows / group, comm->size(), rank));
  if (scatters && collective.output_rows != ownedRows(comm->rank()))
    reject("rank {} of {} gets {} of the {} rows, but its result has {}",
           comm->rank(), comm->size(), ownedRows(comm->rank()),
           collective.input_rows, collective.output_rows);
}

int64_t Schedule::rowsInFirstTile() const {
  int64_t rows = 0;
  for (int rank = 0; rank < comm->size(); ++rank)
    rows += std::min(rowsPerOwner, ownedRows(rank));
  return rows;
}

void Schedule::chooseTileSize(int64_t bytesPerElement, bool isSum) {
  int64_t mostRows = 0;
  for (int rank = 0; rank < comm->size(); ++rank)
    mostRows = std::max(mostRows, ownedRows(rank));
  view.tile_count = view.max_tile_rows = 0;
  if (mostRows == 0)
    return;

  int64_t stripBytes = MC2_COLUMN_ALIGN * bytesPerElement;
  bool isAmongGpus = !comm->spansServers() && comm->areAllOnGpus();
  int64_t tileBytes = usedSlotBytes(*comm);
  if (!isAmongGpus)
    tileBytes = std::min(tileBytes, preferredTileBytes);
  int64_t strips = tileBytes / stripBytes;
  if (strips < comm->size())
    reject("HCCL_BUFFSIZE is too small for {} ranks with this split: a slot "
           "has {} bytes, but needs {}; make it {} times as large",
           comm->size(), comm->slotBytes(), stripBytes * comm->size(),
           ceilDiv(stripBytes * comm->size(), comm->slotBytes()));
  // Nothing hides the first tile's product or the last one's journey, which on
  // a link is long, so there must be many tiles. A gather's product needs whole
  // rows.
  int64_t tileRows = isAmongGpus ? preferredTileRowsOnGpus : preferredTileRows;
  if (!isSum && comm->spansServers())
    tileRows = std::clamp(rowBounds.back() / preferredTilesOnLinks,
                          leastRowsOnLinks, tileRows);
  int64_t rowLimit =
      std::min(ceilDiv(tileRows, comm->size()), strips / comm->size());
  int64_t rowTiles = ceilDiv(mostRows, rowLimit);
  rowsPerOwner = ceilDiv(mostRows, rowTiles);
  view.max_tile_rows = rowsInFirstTile();

  // Rows without columns still make a tile: gathered, they give a product.
  int64_t columnLimit = strips / view.max_tile_rows * MC2_COLUMN_ALIGN;
  // A sum takes fewer columns instead, which reads no weight more often.
  if (isSum && comm->spansServers())
    columnLimit = std::min(
        columnLimit,
        std::max(leastColumnsOnLinks,
                 roundUp(columns / ceilDiv(preferredTilesOnLinks, rowTiles),
                         MC2_COLUMN_ALIGN)));
  columnTiles = std::max<int64_t>(1, ceilDiv(columns, columnLimit));
  tileColumns = roundUp(ceilDiv(columns, columnTiles), MC2_COLUMN_ALIGN);
  view.tile_count = rowTiles * columnTiles;
}

const mc2_schedule &Schedule::begin(Communicator &communicator,
                                    Transport &slots,
                                    const mc2_collective &collective) {
  comm = &communicator;
  transport = &slots;
  columns = collective.columns;
  partBytes = bytesOf(static_cast<mc2_dtype>(collective.part_type));
  for (Tile &tile : recentTiles)
    tile.index = -1;

  resultBytes = bytesOf(static_cast<mc2_dtype>(collective.result_type));
  Signature signature{.kind = static_cast<int32_t>(collective.kind),
                      .partType = static_cast<int32_t>(collective.part_type),
                      .resultType =
                          static_cast<int32_t>(collective.result_type),
                      .rowGroup = collective.row_group,
                      .columns = columns};
  int64_t bytes = resultBytes;
  if (collective.kind == MC2_ALL_GATHER) {
    agreeOnGather(signature, collective);
  } else {
    agreeOnSum(signature, collective);
    bytes = std::max(bytes, partBytes * std::ranges::max(plan.partCounts));
    view.handover = plan.handover.view();
    view.own = plan.own.view();
    view.join = plan.join.view();
  }
  chooseTileSize(bytes, collective.kind != MC2_ALL_GATHER);
  return view;
}

const Schedule::Tile &Schedule::tileAt(int64_t index) {
  Tile &tile = recentTiles[index % recentTiles.size()];
  if (tile.index == index)
    return tile;
  tile.index = index;
  int64_t offset = index / columnTiles * rowsPerOwner;
  tile.positions.assign(1, 0);
  tile.rowTable.clear();
  for (int rank = 0; rank < comm->size(); ++rank) {
    int64_t end = std::min(offset + rowsPerOwner, ownedRows(rank));
    for (int64_t row = offset; row < end; ++row)
      tile.rowTable.push_back(rowBounds[rank] + row);
    tile.positions.push_back(std::ssize(tile.rowTable));
  }

  int rank = comm->rank();
  int64_t column = index % columnTiles * tileColumns;
  int64_t ownOffset = std::min(offset, ownedRows(rank));
  tile.view = {.column = column,
               .columns = std::min(tileColumns, columns - column),
               .rows = std::ssize(tile.rowTable),
               .row_table = tile.rowTable.data(),
               .own_rows = tile.positions[rank + 1] - tile.positions[rank],
               .own_row = rowBounds[rank] + ownOffset,
               .own_offset = ownOffset};
  tile.pitch = roundUp(tile.view.columns, MC2_COLUMN_ALIGN);
  return tile;
}

bool Schedule::isUnused(int64_t route) const {
  return route == MC2_ROUTE_NEXT && !plan.cutsLeaf;
}

const mc2_slot &Schedule::acquire(int64_t route, int64_t index) {
  const Tile &tile = tileAt(index);
  int64_t count = route == MC2_ROUTE_NEXT     ? view.handover.output_count
                  : route == MC2_ROUTE_OWNERS ? view.own.output_count
                                              : 1;
  int64_t rows = route == MC2_ROUTE_ALL ? tile.view.own_rows : tile.view.rows;
  int64_t bytes = rows * count * tile.pitch * elementBytes(route);
  routes[route].tile = index;
  // Rows are outermost, so that what goes to one rank is contiguous.
  return routes[route].slot = {.data = isUnused(route)
                                           ? nullptr
                                           : transport->acquire(route, bytes),
                               .rows = rows,
                               .count = count,
                               .columns = tile.view.columns,
                               .row_stride = count * tile.pitch,
                               .count_stride = tile.pitch};
}

void Schedule::publish(int64_t route) {
  if (isUnused(route))
    return;
  const mc2_slot &slot = routes[route].slot;
  int64_t rowBytes = slot.row_stride * elementBytes(route);
  auto partFor = [&](int peer) -> Communicator::Range {
    if (route == MC2_ROUTE_OWNERS) {
      const std::vector<int64_t> &positions =
          tileAt(routes[route].tile).positions;
      return {positions[peer] * rowBytes,
              (positions[peer + 1] - positions[peer]) * rowBytes};
    }
    bool isRead = route == MC2_ROUTE_ALL || peer == plan.handoverRank;
    return {0, isRead ? slot.rows * rowBytes : 0};
  };
  transport->publish(route, std::cref(partFor));
}

const mc2_parts &Schedule::wait(int64_t route, int64_t index) {
  const Tile &tile = tileAt(index);
  std::vector<mc2_part> &parts = routes[route].parts;
  parts.clear();
  // The peer's slot has `count` parts side by side, from its row `first`.
  auto addParts = [&](int peer, int64_t first, int64_t position, int64_t rows,
                      int64_t count) {
    if (rows == 0 || count == 0)
      return;
    int64_t pitchBytes = tile.pitch * elementBytes(route);
    const std::byte *data = transport->read(
        route, peer, {first * count * pitchBytes, rows * count * pitchBytes});
    for (int64_t part = 0; part < count; ++part)
      parts.push_back({.data = data + part * pitchBytes,
                       .rows = rows,
                       .columns = tile.view.columns,
                       .row_stride = count * tile.pitch,
                       .row = tile.rowTable[position],
                       .position = position});
  };

  const std::vector<int64_t> &positions = tile.positions;
  int64_t own = positions[comm->rank()];
  if (route == MC2_ROUTE_NEXT && plan.seedRank)
    addParts(*plan.seedRank, 0, 0, tile.view.rows, 1);
  if (route == MC2_ROUTE_OWNERS)
    for (int peer = 0; peer < comm->size(); ++peer)
      addParts(peer, own, own, tile.view.own_rows, plan.partCounts[peer]);
  if (route == MC2_ROUTE_ALL)
    for (int peer = 0; peer < comm->size(); ++peer)
      addParts(peer, 0, positions[peer], positions[peer + 1] - positions[peer],
               1);
  return routes[route].view = {parts.data(), std::ssize(parts)};
}

void Schedule::release(int64_t route) {
  if (!isUnused(route))
    transport->release(route);
}

} // namespace mc2::runtime
