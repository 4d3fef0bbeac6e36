// A value that strangers cannot guess: a name, or a key.
#ifndef MC2_RUNTIME_SUPPORT_TOKEN_H
#define MC2_RUNTIME_SUPPORT_TOKEN_H

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace mc2::runtime {

struct Token {
  static Token random();
  /// The first half of the SHA-256 of `text`.
  static Token of(std::string_view text);
  /// Another one for each `purpose`, by HMAC. None tells anything of this one.
  Token derive(std::string_view purpose) const;

  /// Takes the same time wherever they differ.
  bool operator==(const Token &other) const {
    return ((words[0] ^ other.words[0]) | (words[1] ^ other.words[1])) == 0;
  }
  std::string hex() const;

  std::array<uint64_t, 2> words;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_TOKEN_H
