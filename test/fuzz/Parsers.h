// Each takes any bytes, hands them to one of our parsers, and uses what comes
// out as the product would. It may throw a runtime::Error, and nothing else.
#ifndef MC2_TEST_FUZZ_PARSERS_H
#define MC2_TEST_FUZZ_PARSERS_H

#include <span>
#include <string>

namespace mc2::fuzz {

void readNpy(std::string_view bytes);
void readSafetensors(std::string_view bytes);
void readNpz(std::string_view bytes);
void readSafetensorsIndex(std::string_view bytes);
/// The first byte chooses the type.
void readScalar(std::string_view bytes);
/// Lines of NAME=VALUE.
void readSettings(std::string_view bytes);
void readRankTable(std::string_view bytes);
/// Its entry points are all called "entry".
void readManifest(std::string_view bytes);
/// The first byte says whether the rest is an object, or a file in the cache.
void readCacheEntry(std::string_view bytes);

void readJobId(std::string_view bytes);
void readRankInfos(std::string_view bytes);
void readControlLink(std::string_view bytes);
/// The first byte is the size of the pieces in which the rest arrives.
void readDataLink(std::string_view bytes);

/// Reports a fault to libFuzzer.
void require(bool holds, std::string_view what);

inline std::span<const std::byte> toSpan(std::string_view bytes) {
  return std::as_bytes(std::span(bytes));
}

} // namespace mc2::fuzz

#endif // MC2_TEST_FUZZ_PARSERS_H
