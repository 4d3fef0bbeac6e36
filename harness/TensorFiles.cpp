#include "harness/TensorFiles.h"

#include "harness/Npy.h"
#include "harness/Safetensors.h"
#include "runtime/kernel/Arguments.h"
#include "runtime/support/DType.h"
#include "runtime/support/Error.h"

#include <charconv>
#include <fcntl.h>
#include <fstream>
#include <sys/stat.h>
#include <unistd.h>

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
    if (fs::exists(path, ignored) || path.ends_with(".safetensors"))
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

static StoredTensor parseByContent(const std::string &path,
                                   const std::string &name,
                                   std::span<const std::byte> file) {
  std::string_view text(reinterpret_cast<const char *>(file.data()),
                        file.size());
  if (text.starts_with(npyMagic) || npyMagic.starts_with(text)) {
    if (!name.empty())
      reject("'{}' is a .npy file, whose one tensor has no name, so ':{}' does "
             "not apply",
             path, name);
    return parseNpy(path, file);
  }
  if (text.starts_with("PK\3\4"))
    reject("'{}' is a zip archive (.npz or PyTorch's format); save the tensor "
           "as .npy or safetensors",
           path);
  if (text.starts_with("version https://git-lfs"))
    reject("'{}' is a Git LFS pointer, not the file itself; run 'git lfs pull'",
           path);
  return parseSafetensors(path, file, name);
}

StoredTensor openTensor(std::string source) {
  bool transposed = source.ends_with(":T");
  if (transposed)
    source.resize(source.size() - 2);
  auto [path, name] = splitSource(source);
  auto file = std::make_shared<Mapping>(mapFile(path));
  StoredTensor tensor = parseByContent(
      path, name, {file->data(), static_cast<size_t>(file->size())});
  tensor.file = file;
  if (transposed && tensor.shape.size() != 2)
    reject("':T' transposes a matrix, but '{}' is {}", source,
           describeShape(tensor.shape));
  if (transposed)
    tensor.transpose();
  return tensor;
}

std::optional<Tensor> parseScalar(std::string_view name,
                                  const std::string &text, mc2_dtype type) {
  const char *end = text.data() + text.size();
  double real = 0;
  int64_t whole = text == "true";
  if (text != "true" && text != "false" &&
      std::from_chars(text.data(), end, real).ptr != end)
    return std::nullopt;
  Tensor scalar(type, {});
  if (isFloat(type) && text != "true" && text != "false") {
    scalar.set(0, real);
    return scalar;
  }
  auto [stop, error] = std::from_chars(text.data(), end, whole);
  bool isWhole = (stop == end && error == std::errc()) ||
                 (type == MC2_U8 && (text == "true" || text == "false"));
  if (!isWhole || !scalar.setInteger(0, whole))
    reject("{} is {}, but must be {}", name, text,
           type == MC2_U8 ? "true or false"
                          : fmt::format("an {}", nameOf(type)));
  return scalar;
}

void saveTensors(const fs::path &folder, std::span<const NamedTensor> tensors) {
  std::error_code code;
  if (fs::create_directories(folder, code); code)
    reject("cannot create the folder '{}': {}", folder.string(),
           code.message());
  auto finalPath = [&](const NamedTensor &each) {
    return folder / (each.name + ".npy");
  };
  auto draftPath = [&](const NamedTensor &each) {
    return folder / fmt::format(".{}.npy.{}", each.name, getpid());
  };
  try {
    for (const NamedTensor &each : tensors) {
      std::string action = fmt::format("write '{}'", finalPath(each).string());
      if (fs::is_directory(finalPath(each), code))
        reject("cannot {}: it is a folder", action);
      std::ofstream out(draftPath(each), std::ios::binary);
      if (!out)
        failWithErrno(action, MC2_INVALID_ARGUMENT);
      writeNpy(each.tensor, out);
      if (out.close(); !out)
        failWithErrno(action);
    }
    for (const NamedTensor &each : tensors)
      fs::rename(draftPath(each), finalPath(each));
  } catch (...) {
    for (const NamedTensor &each : tensors)
      fs::remove(draftPath(each), code);
    throw;
  }
}

} // namespace mc2::harness
