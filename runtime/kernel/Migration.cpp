#include "runtime/kernel/Migration.h"

#include "runtime/support/Hash.h"

#include <algorithm>
#include <link.h>

namespace mc2::runtime {

namespace {

struct Search {
  const std::byte *address;
  uint64_t digest;
};

} // namespace

/// Only the segments that the loader leaves alone are the same in all
/// processes.
static int hashIfItHoldsAddress(dl_phdr_info *file, size_t, void *closure) {
  auto &search = *static_cast<Search *>(closure);
  auto bytesOf = [&](const ElfW(Phdr) & segment) {
    uintptr_t address = file->dlpi_addr + segment.p_vaddr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto *start = reinterpret_cast<const std::byte *>(address);
    bool isConstant = segment.p_type == PT_LOAD && !(segment.p_flags & PF_W);
    return std::span(start, isConstant ? segment.p_filesz : 0);
  };
  std::span segments(file->dlpi_phdr, file->dlpi_phnum);
  if (std::ranges::none_of(segments, [&](const auto &segment) {
        std::span bytes = bytesOf(segment);
        return bytes.data() <= search.address &&
               search.address < bytes.data() + bytes.size();
      }))
    return 0;
  for (const auto &segment : segments)
    search.digest = hashOf(bytesOf(segment), search.digest);
  return 1;
}

uint64_t digestOfLibrary(const mc2_library &library) {
  std::span manifest =
      std::as_bytes(std::span(std::string_view(library.manifest)));
  Search search{manifest.data(), hashOf(manifest)};
  dl_iterate_phdr(hashIfItHoldsAddress, &search);
  return search.digest;
}

void inferReplication(Kernel &kernel) {
  std::vector<Parameter> &all = kernel.parameters;
  std::vector<bool> isSplit(kernel.dimensions.size());
  bool declaresSharding = false, hasSum = false;
  for (const Parameter &parameter : all)
    if (parameter.shardAxis) {
      isSplit[parameter.dims[*parameter.shardAxis]] = true;
      declaresSharding |= !parameter.isResult;
    }
  for (size_t index = 0; const Dimension &dimension : kernel.dimensions) {
    hasSum |= dimension.leaf.has_value();
    if (dimension.leaf || dimension.shareOf || dimension.sumOf)
      isSplit[index] = true;
    if (dimension.totalOf)
      isSplit[*dimension.totalOf] = true;
    ++index;
  }
  if (!declaresSharding || kernel.firstResult() == all.size())
    return;

  // Scales and counts may be a rank's own, and the manifest does not say which
  // arguments those are. With integers about, only a bias or a residual counts.
  bool hasIntegers = std::ranges::any_of(all, [](const Parameter &parameter) {
    return parameter.type > MC2_F64 && !parameter.dims.empty();
  });
  const Parameter &result = all[kernel.firstResult()];
  for (Parameter &parameter : std::span(all).first(kernel.firstResult())) {
    bool isTerm = hasSum && parameter.type == result.type &&
                  !parameter.dims.empty() &&
                  parameter.dims.size() <= result.dims.size() &&
                  std::equal(parameter.dims.rbegin(), parameter.dims.rend(),
                             result.dims.rbegin());
    parameter.isReplicated =
        (isTerm || !hasIntegers) &&
        std::ranges::none_of(parameter.dims,
                             [&](int dimension) { return isSplit[dimension]; });
  }
  for (int dimension : result.dims)
    kernel.dimensions[dimension].isReplicated =
        !hasIntegers && !isSplit[dimension];
}

} // namespace mc2::runtime
