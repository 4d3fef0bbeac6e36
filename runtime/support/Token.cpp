#include "runtime/support/Token.h"

#include "runtime/support/Error.h"

#include <unistd.h>

namespace mc2::runtime {

Token Token::random() {
  Token token{};
  if (getentropy(&token, sizeof token) != 0)
    failWithErrno("get random bytes");
  return token;
}

Token Token::of(std::string_view text) {
  // FNV-1a. Unlike std::hash, it is the same in every build on every host.
  using Wide = unsigned __int128;
  constexpr Wide prime = (Wide{1} << 88) + 0x13B;
  Wide hash = Wide{0x6C62272E07BB0142} << 64 | 0x62B821756295C58D;
  for (char byte : text)
    hash = (hash ^ static_cast<unsigned char>(byte)) * prime;
  return {{static_cast<uint64_t>(hash >> 64), static_cast<uint64_t>(hash)}};
}

std::string Token::hex() const {
  return fmt::format("{:016x}{:016x}", words[0], words[1]);
}

} // namespace mc2::runtime
