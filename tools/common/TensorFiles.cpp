#include "tools/common/TensorFiles.h"

#include "runtime/kernel/Arguments.h"
#include "runtime/support/Error.h"
#include "tools/common/Npy.h"
#include "tools/common/Npz.h"
#include "tools/common/Safetensors.h"

#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>

namespace mc2::harness {

using namespace runtime;
namespace fs = std::filesystem;

/// Splits `file:name`. Either part may itself contain colons.
static std::pair<std::string, std::string>
splitSource(const std::string &source) {
  std::error_code ignored;
  for (size_t end = source.size(); end != source.npos && end != 0;
       end = source.rfind(':', end - 1)) {
    std::string path = source.substr(0, end);
    if (fs::exists(path, ignored) || path.ends_with(".safetensors") ||
        path.ends_with(".npz") || path.ends_with(".json"))
      return {path, source.substr(std::min(end + 1, source.size()))};
  }
  return {source, ""};
}

static Mapping mapFile(const std::string &path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0)
    failWithErrno(fmt::format("open '{}'", path), MC2_INVALID_ARGUMENT);
  if (!S_ISREG(status.st_mode))
    reject("'{}' is {}", path,
           S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  if (status.st_size == 0)
    reject("'{}' is empty", path);
  return Mapping::readOnly(file, status.st_size);
}

/// The length at the start of a safetensors file may look like a brace too, but
/// has zeros.
static bool isJson(const std::string &path, std::string_view text) {
  return path.ends_with(".json") || (text.starts_with('{') && text.size() > 8 &&
                                     text.substr(0, 8).find('\0') == text.npos);
}

static StoredTensor readTensor(const std::string &path, const std::string &name,
                               bool mayBeIndex) {
  auto file = std::make_shared<Mapping>(mapFile(path));
  std::string_view text(reinterpret_cast<const char *>(file->data()),
                        file->size());
  std::span<const std::byte> bytes = std::as_bytes(std::span(text));
  if (text.starts_with("version https://git-lfs"))
    reject("'{}' is a Git LFS pointer, not the file itself; run 'git lfs pull'",
           path);
  if (text.starts_with("PK\3\4") || text.starts_with("PK\5\6"))
    return parseNpz(path, bytes, name);
  if (mayBeIndex && isJson(path, text)) {
    IndexEntry entry = parseSafetensorsIndex(path, text, name);
    try {
      return readTensor(fs::path(path).parent_path() / entry.file, entry.name,
                        /*mayBeIndex=*/false);
    } catch (const Error &error) {
      fail(error.status(), "'{}' lists the file of '{}': {}", path, entry.name,
           error.what());
    }
  }
  bool isNpy = text.starts_with(npyMagic) || npyMagic.starts_with(text);
  if (isNpy && !name.empty())
    reject("'{}' is a .npy file, whose one tensor has no name, so ':{}' does "
           "not apply",
           path, name);
  StoredTensor tensor =
      isNpy ? parseNpy(path, bytes) : parseSafetensors(path, bytes, name);
  tensor.file = file;
  return tensor;
}

StoredTensor openTensor(std::string source) {
  bool transposed = source.ends_with(":T");
  if (transposed)
    source.resize(source.size() - 2);
  auto [path, name] = splitSource(source);
  StoredTensor tensor = readTensor(path, name, /*mayBeIndex=*/true);
  if (transposed && name.empty() && tensor.name == fmt::format("'{}:T'", path))
    reject(
        "the tensor of '{0}' is named T; write '{0}' for it, or '{0}:T:T' for "
        "its transpose",
        path);
  if (transposed && tensor.shape.size() != 2)
    reject("':T' transposes a matrix, but '{}' is {}", source,
           describeShape(tensor.shape));
  if (transposed)
    tensor.transpose();
  return tensor;
}

} // namespace mc2::harness
