// What users write or save.
#include "harness/Npy.h"
#include "harness/Safetensors.h"
#include "runtime/settings/Variables.h"
#include "runtime/startup/RankTable.h"
#include "runtime/support/Text.h"
#include "test/fuzz/Parsers.h"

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
