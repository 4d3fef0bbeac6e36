// A value that names a job, and that strangers cannot guess.
#ifndef MC2_RUNTIME_SUPPORT_TOKEN_H
#define MC2_RUNTIME_SUPPORT_TOKEN_H

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace mc2::runtime {

struct Token {
  static Token random();
  /// As hard to guess as `text`. Tokens travel in the clear, so a cryptographic
  /// hash would add nothing.
  static Token of(std::string_view text);

  /// Takes the same time wherever they differ.
  bool operator==(const Token &other) const {
    return ((words[0] ^ other.words[0]) | (words[1] ^ other.words[1])) == 0;
  }
  std::string hex() const;

  std::array<uint64_t, 2> words;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_TOKEN_H
