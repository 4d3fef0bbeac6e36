#include "tools/common/Safetensors.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Error.h"
#include "runtime/support/Json.h"
#include "tools/common/TensorNames.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>

namespace mc2::harness {

using namespace runtime;
using nlohmann::json;

/// The limit of the format.
static constexpr size_t maxHeaderBytes = 100'000'000;

/// The key of `tensors` that the user means by `name`.
static std::string chooseKey(const std::string &path, const json &tensors,
                             const std::string &name) {
  std::vector<std::string> names;
  for (const auto &entry : tensors.items())
    if (entry.key() != "__metadata__")
      names.push_back(entry.key());
  return names[chooseTensor(path, names, name)];
}

static mc2_dtype parseType(std::string_view subject, std::string_view code) {
  if (code == "F8_E4M3" || code == "F8_E5M2")
    return code == "F8_E4M3" ? MC2_F8E4M3FN : MC2_F8E5M2;
  std::string name(code == "BOOL" ? "U8" : code);
  std::ranges::transform(name, name.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  if (std::optional<mc2_dtype> type = parseDType(name))
    return *type;
  reject("{} has the element type {}, but must hold F16, BF16, F32, F64, "
         "F8_E4M3, F8_E5M2 or integers",
         subject, code);
}

/// Splits off the header, leaving the data in `file`.
static json takeHeader(const std::string &path,
                       std::span<const std::byte> &file) {
  uint64_t length = 0;
  if (file.size() <= sizeof length)
    reject("'{}' is cut off: it has {} bytes", path, file.size());
  std::memcpy(&length, file.data(), sizeof length);
  const char *text =
      reinterpret_cast<const char *>(file.data()) + sizeof length;
  if (*text != '{')
    reject("'{}' is neither a .npy nor a safetensors file, nor an .npz or an "
           "index",
           path);
  if (length > file.size() - sizeof length)
    reject("'{}' is cut off: its header takes {} bytes, but the file has {}",
           path, length, file.size());
  file = file.subspan(sizeof length + length);
  try {
    return parseJson({text, length}, maxHeaderBytes);
  } catch (const Error &error) {
    reject("'{}' has a damaged header: {}", path, error.what());
  }
}

static std::vector<int64_t> readSizes(std::string_view subject,
                                      const json &entry, const char *key) {
  const json &list = entry.at(key);
  if (!list.is_array() || !std::ranges::all_of(list, [](const json &size) {
        return size.is_number_unsigned() && size.get<int64_t>() >= 0;
      }))
    reject("{} is damaged: its {} is not a list of sizes", subject, key);
  return list;
}

StoredTensor parseSafetensors(const std::string &path,
                              std::span<const std::byte> file,
                              const std::string &name) try {
  json header = takeHeader(path, file);
  std::string key = chooseKey(path, header, name);
  const json &entry = header[key];
  std::string subject = fmt::format("'{}:{}'", path, key);
  std::vector<int64_t> offsets = readSizes(subject, entry, "data_offsets");
  if (offsets.size() != 2)
    reject("{} is damaged: it has {} data offsets, not 2", subject,
           offsets.size());

  StoredTensor tensor(subject,
                      parseType(subject, entry.at("dtype").get<std::string>()),
                      readSizes(subject, entry, "shape"),
                      file.subspan(std::min(offsets[0], std::ssize(file))));
  tensor.holdsTruthValues = entry.at("dtype") == "BOOL";
  if (offsets[1] - offsets[0] != tensor.bytes())
    reject("{} is damaged: its shape takes {} bytes, but its offsets span {}",
           subject, tensor.bytes(), offsets[1] - offsets[0]);
  return tensor;
} catch (const json::exception &error) {
  reject("'{}' has a damaged header: {}", path, error.what());
}

IndexEntry parseSafetensorsIndex(const std::string &path, std::string_view text,
                                 const std::string &name) {
  json index;
  try {
    index = parseJson(text, maxHeaderBytes);
  } catch (const Error &error) {
    reject("cannot read the index '{}': {}", path, error.what());
  }
  auto files = index.find("weight_map");
  if (files == index.end() || !files->is_object())
    reject("'{}' is JSON, but no index of safetensors files: it has no object "
           "\"weight_map\"",
           path);
  std::string key = chooseKey(path, *files, name);
  const auto *file = files->at(key).get_ptr<const std::string *>();
  if (!file || file->empty() || file->find('\0') != file->npos)
    reject("'{}' is damaged: its entry for '{}' is not the name of a file",
           path, key);
  return {key, *file};
}

} // namespace mc2::harness
