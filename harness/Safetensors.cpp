#include "harness/Safetensors.h"

#include "runtime/support/DType.h"
#include "runtime/support/Error.h"
#include "runtime/support/Json.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>

namespace mc2::harness {

using namespace runtime;
using nlohmann::json;

/// The limit of the format.
static constexpr size_t maxHeaderBytes = 100'000'000;

/// How many characters two names share at their starts and ends.
static ptrdiff_t similarity(std::string_view left, std::string_view right) {
  auto front = std::ranges::mismatch(left, right).in1 - left.begin();
  auto back =
      std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend())
          .first -
      left.rbegin();
  return front + back;
}

[[noreturn]] static void rejectName(const std::string &path, const json &header,
                                    const std::string &name) {
  std::vector<std::string> names;
  for (const auto &entry : header.items())
    if (entry.key() != "__metadata__")
      names.push_back(entry.key());
  size_t count = names.size();
  std::ranges::sort(names, {}, [&](const std::string &each) {
    return std::pair(-similarity(each, name), std::string_view(each));
  });
  names.resize(std::min<size_t>(count, 4));
  std::string known = count == 0 ? "it is empty"
                                 : fmt::format("its {} tensors include {}",
                                               count, fmt::join(names, ", "));
  if (name.empty())
    reject("name a tensor, as in '{}:NAME'; {}", path, known);
  reject("'{}' has no tensor '{}'; {}", path, name, known);
}

static mc2_dtype parseType(std::string_view subject, std::string_view code) {
  std::string name(code == "BOOL" ? "U8" : code);
  std::ranges::transform(name, name.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  if (std::optional<mc2_dtype> type = parseDType(name))
    return *type;
  reject("{} has the element type {}, but must hold F16, BF16, F32, F64 or "
         "integers",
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
    reject("'{}' is neither a .npy nor a safetensors file", path);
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
  if (name == "__metadata__" || !header.contains(name))
    rejectName(path, header, name);
  const json &entry = header[name];
  std::string subject = fmt::format("'{}:{}'", path, name);
  std::vector<int64_t> offsets = readSizes(subject, entry, "data_offsets");
  if (offsets.size() != 2)
    reject("{} is damaged: it has {} data offsets, not 2", subject,
           offsets.size());

  StoredTensor tensor(subject,
                      parseType(subject, entry.at("dtype").get<std::string>()),
                      readSizes(subject, entry, "shape"),
                      file.subspan(std::min(offsets[0], std::ssize(file))));
  if (offsets[1] - offsets[0] != tensor.bytes())
    reject("{} is damaged: its shape takes {} bytes, but its offsets span {}",
           subject, tensor.bytes(), offsets[1] - offsets[0]);
  return tensor;
} catch (const json::exception &error) {
  reject("'{}' has a damaged header: {}", path, error.what());
}

} // namespace mc2::harness
