// Reading what users type, and text in plain data.
#ifndef MC2_RUNTIME_SUPPORT_TEXT_H
#define MC2_RUNTIME_SUPPORT_TEXT_H

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mc2::runtime {

/// Without the blanks and matching quotes around it.
std::string_view unwrap(std::string_view text);
std::string toLower(std::string_view text);
bool equalIgnoringCase(std::string_view left, std::string_view right);
/// Empty parts are kept; each part is unwrapped.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Decimal digits and nothing else.
std::optional<int64_t> parseDigits(std::string_view text);
/// Parses `text`, which the user gave as `name`.
int64_t parseInteger(std::string_view name, std::string_view text, int64_t min,
                     int64_t max);

/// The variable's value, unwrapped, unless that is empty.
std::optional<std::string_view> environmentValue(const char *name);

/// Text that can sit in shared memory or travel as bytes. Any bytes are valid,
/// and longer text is cut.
template <size_t Capacity>
class FixedText {
public:
  FixedText() = default;
  FixedText(std::string_view text) { text.copy(bytes.data(), Capacity); }

  std::string_view view() const {
    return {bytes.data(), strnlen(bytes.data(), Capacity)};
  }
  bool operator==(const FixedText &other) const {
    return std::memcmp(bytes.data(), other.bytes.data(), Capacity) == 0;
  }

private:
  std::array<char, Capacity> bytes{};
};

/// The bytes of plain data.
template <typename T>
std::string_view asBytes(const T &value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

/// Takes plain data off the front of `bytes`, if there are enough.
template <typename T>
std::optional<T> takeFrom(std::string_view &bytes) {
  static_assert(std::is_trivially_copyable_v<T>);
  if (bytes.size() < sizeof(T))
    return std::nullopt;
  T value;
  bytes.copy(reinterpret_cast<char *>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_TEXT_H
