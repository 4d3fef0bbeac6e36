// mc2-fuzz --parser=NAME [libFuzzer's options] [CORPUS...]
#include "runtime/support/Error.h"
#include "test/fuzz/Parsers.h"

#include <cstdlib>
#include <fmt/ranges.h>
#include <map>
#include <vector>

using namespace mc2;

using Parser = void (*)(std::string_view);
static Parser chosen;
static int64_t accepted, refused;

void fuzz::require(bool holds, std::string_view what) {
  if (holds)
    return;
  fmt::print(stderr, "mc2-fuzz: {}\n", what);
  std::abort();
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int *count, char ***words) {
  const std::map<std::string, Parser> parsers{
      {"npy", fuzz::readNpy},
      {"safetensors", fuzz::readSafetensors},
      {"npz", fuzz::readNpz},
      {"safetensors-index", fuzz::readSafetensorsIndex},
      {"scalar", fuzz::readScalar},
      {"settings", fuzz::readSettings},
      {"rank-table", fuzz::readRankTable},
      {"manifest", fuzz::readManifest},
      {"cache-entry", fuzz::readCacheEntry},
      {"job-id", fuzz::readJobId},
      {"rank-infos", fuzz::readRankInfos},
      {"control-link", fuzz::readControlLink},
      {"data-link", fuzz::readDataLink}};
  std::vector<std::string> names;
  for (const auto &[name, parser] : parsers) {
    names.push_back(name);
    for (const char *word : std::span(*words, *count))
      if (word == "--parser=" + name)
        chosen = parser;
  }
  if (!chosen) {
    fmt::print(stderr, "mc2-fuzz: error: pass --parser= with one of {}\n",
               fmt::join(names, ", "));
    std::exit(2);
  }
  std::atexit(
      [] { fmt::print("{} accepted, {} refused\n", accepted, refused); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try {
    chosen({reinterpret_cast<const char *>(data), size});
    ++accepted;
  } catch (const runtime::Error &error) {
    fuzz::require(error.status() > MC2_OK && error.status() <= MC2_ABORTED,
                  fmt::format("a failure has the status {}",
                              static_cast<int>(error.status())));
    ++refused;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
