// What users write or save.
#include "runtime/comm/startup/RankTable.h"
#include "runtime/settings/Variables.h"
#include "runtime/support/Text.h"
#include "test/fuzz/Parsers.h"
#include "tools/common/Npy.h"
#include "tools/common/Npz.h"
#include "tools/common/Safetensors.h"
#include "tools/common/Scalars.h"

#include <sstream>
#include <sys/mman.h>
#include <unistd.h>

namespace mc2::fuzz {

using namespace harness;
using namespace runtime;

static void requireRoundTrip(const StoredTensor &stored) {
  Tensor tensor = stored.convert(stored.nearestType());
  std::ostringstream out;
  writeNpy(tensor, out);
  std::string saved = out.str();
  try {
    require(parseNpy("saved", toSpan(saved)).shape == stored.shape,
            "a saved tensor has another shape");
  } catch (const Error &error) {
    require(false, error.what());
  }
}

void readNpy(std::string_view bytes) {
  requireRoundTrip(parseNpy("file", toSpan(bytes)));
}

void readSafetensors(std::string_view bytes) {
  requireRoundTrip(parseSafetensors("file", toSpan(bytes), "w"));
}

void readNpz(std::string_view bytes) {
  requireRoundTrip(parseNpz("file", toSpan(bytes), "w"));
}

void readSafetensorsIndex(std::string_view bytes) {
  IndexEntry entry = parseSafetensorsIndex("file", bytes, "w");
  require(entry.name == "w" && !entry.file.empty(), "the entry is another one");
}

void readScalar(std::string_view bytes) {
  constexpr std::array types{MC2_F32, MC2_BF16, MC2_F16,
                             MC2_I8,  MC2_I64,  MC2_U8};
  if (bytes.empty())
    reject("there is no type");
  mc2_dtype type = types[static_cast<uint8_t>(bytes.front()) % types.size()];
  Tensor scalar = parseScalar("value", bytes.substr(1), type);
  std::string printed = type <= MC2_F16 ? fmt::format("{}", scalar.get(0))
                                        : std::to_string(scalar.getInteger(0));
  try {
    require(printed.ends_with("nan") ||
                digest(parseScalar("value", printed, type)) == digest(scalar),
            "a printed value is read as another one");
  } catch (const Error &error) {
    require(false, error.what());
  }
}

void readSettings(std::string_view bytes) {
  // Not through the environment: the C library would keep every value.
  Settings settings = loadSettings();
  for (std::string_view line : split(bytes, '\n')) {
    size_t equals = line.find('=');
    std::string_view text = unwrap(line.substr(equals + 1));
    if (text.empty())
      continue;
    const Variable &variable = findVariable(line.substr(0, equals));
    variable.parse({variable.name, text}, settings);
    variable.show(settings);
  }
}

void readRankTable(std::string_view bytes) {
  FileDescriptor file(memfd_create("table", MFD_CLOEXEC));
  require(write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes),
          "cannot write the table");
  Job job = jobFromRankTable(fmt::format("/proc/self/fd/{}", file.get()), 0,
                             processSettings());
  require(job.size >= 1 && job.size <= maxRanks, "the job's size is wrong");
}

} // namespace mc2::fuzz
