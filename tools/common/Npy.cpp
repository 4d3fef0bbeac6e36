#include "tools/common/Npy.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Error.h"
#include "runtime/support/Sizes.h"

#include <charconv>
#include <cstring>
#include <fmt/format.h>
#include <optional>
#include <ostream>

namespace mc2::harness {

using namespace runtime;

namespace {

/// Reads the header: a Python dictionary of strings, booleans and tuples.
class HeaderReader {
public:
  HeaderReader(const std::string &path, std::string_view text)
      : path(path), rest(text) {}

  bool accept(std::string_view token) {
    rest.remove_prefix(
        std::min(rest.size(), rest.find_first_not_of(" \t\r\n")));
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      refuse(fmt::format("'{}'", token));
  }

  std::string_view readString() {
    char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    size_t end = rest.find(quote);
    if (!quote || end == rest.npos)
      refuse("a string");
    std::string_view text = rest.substr(0, end);
    rest.remove_prefix(end + 1);
    return text;
  }

  bool readBoolean() {
    if (accept("True"))
      return true;
    expect("False");
    return false;
  }

  Shape readShape() {
    Shape shape;
    expect("(");
    while (!accept(")")) {
      auto [end, error] =
          std::from_chars(rest.begin(), rest.end(), shape.emplace_back());
      if (error != std::errc() || shape.back() < 0)
        refuse("a size");
      rest = {end, rest.end()};
      accept("L"); // As Python 2 wrote integers.
      accept(",");
    }
    return shape;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    reject("'{}' has a damaged header: expected {} at {:?}", path, expected,
           rest.substr(0, 20));
  }

private:
  const std::string &path;
  std::string_view rest;
};

} // namespace

static mc2_dtype parseType(const std::string &path, std::string_view code) {
  if (code.size() == 3 && std::string_view("<>=|").find(code[0]) != code.npos) {
    if (code.substr(1) == "b1")
      return MC2_U8;
    if (auto type =
            parseDType(fmt::format("{}{}", code[1], 8 * (code[2] - '0'))))
      return *type;
  }

  std::string_view hint;
  if (code.ends_with("V2"))
    hint = "; NumPy saves bfloat16 that way, so save it as float32 and pass "
           "--dtype bf16";
  reject("'{}' has the element type {:?}, but must hold float16, float32, "
         "float64 or integers{}",
         path, code, hint);
}

/// Splits off the text of the header, leaving the data in `file`.
static std::string_view takeHeader(const std::string &path,
                                   std::span<const std::byte> &file) {
  size_t total = file.size();
  auto take = [&](size_t bytes) {
    if (file.size() < bytes)
      reject("'{}' is cut off: it ends within its header, after {} bytes", path,
             total);
    const std::byte *start = file.data();
    file = file.subspan(bytes);
    return start;
  };
  take(npyMagic.size());
  auto version = static_cast<int>(*take(2));
  if (version < 1 || version > 3)
    reject("'{}' has .npy format {}, but only 1 to 3 are known", path, version);
  uint32_t length = 0;
  size_t lengthBytes = version == 1 ? 2 : 4;
  std::memcpy(&length, take(lengthBytes), lengthBytes);
  constexpr uint32_t maxLength = 1 << 20;
  if (length > maxLength)
    reject("'{}' has a header of {} bytes, but may have at most {}", path,
           length, maxLength);
  return {reinterpret_cast<const char *>(take(length)), length};
}

StoredTensor parseNpy(const std::string &path,
                      std::span<const std::byte> file) {
  HeaderReader header(path, takeHeader(path, file));
  std::optional<std::string_view> type;
  std::optional<bool> fortranOrder;
  std::optional<Shape> shape;
  header.expect("{");
  while (!header.accept("}")) {
    std::string_view key = header.readString();
    header.expect(":");
    if (key == "descr" && header.accept("["))
      reject("'{}' holds records, but must hold floats", path);
    if (key == "descr")
      type = header.readString();
    else if (key == "fortran_order")
      fortranOrder = header.readBoolean();
    else if (key == "shape")
      shape = header.readShape();
    else
      reject("'{}' has a damaged header: unknown key {:?}", path, key);
    header.accept(",");
  }
  if (!type || !fortranOrder || !shape)
    reject("'{}' has a damaged header: it lacks descr, fortran_order or shape",
           path);

  StoredTensor tensor(fmt::format("'{}'", path), parseType(path, *type), *shape,
                      file);
  tensor.columnMajor = *fortranOrder;
  tensor.holdsTruthValues = type->ends_with("b1");
  tensor.bigEndian = type->front() == '>';
  return tensor;
}

void writeNpy(const Tensor &tensor, std::ostream &out) {
  const Shape &shape = tensor.shape();
  bool isWidened = tensor.type() == MC2_BF16 || isFp8(tensor.type());
  mc2_dtype stored = isWidened ? MC2_F32 : tensor.type();
  std::string header = fmt::format(
      "{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
      stored == MC2_U8 ? 'b' : nameOf(stored).front(), bytesOf(stored),
      fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  // The format asks for the data to start at a multiple of 64 bytes.
  constexpr int64_t prefix = npyMagic.size() + 4;
  header.resize(roundUp(prefix + std::ssize(header) + 1, 64) - prefix, ' ');
  header.back() = '\n';
  out << npyMagic << '\1' << '\0' << static_cast<char>(header.size())
      << static_cast<char>(header.size() >> 8) << header;

  if (!isWidened) {
    out.write(reinterpret_cast<const char *>(tensor.data()), tensor.bytes());
    return;
  }
  for (int64_t index = 0, count = elementCount(shape); index < count; ++index) {
    float value = tensor.get(index);
    out.write(reinterpret_cast<const char *>(&value), sizeof value);
  }
}

} // namespace mc2::harness
