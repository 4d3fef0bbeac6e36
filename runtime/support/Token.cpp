#include "runtime/support/Token.h"

#include "runtime/support/Error.h"
#include "runtime/support/Process.h"

#include <cstring>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <unistd.h>

namespace mc2::runtime {

Token Token::random() {
  Token token{};
  if (getentropy(&token, sizeof token) != 0)
    failWithErrno("get random bytes");
  return token;
}

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

static Token firstHalfOf(const unsigned char *digest) {
  if (!digest)
    fail(MC2_SYSTEM_ERROR, "OpenSSL cannot compute SHA-256");
  Token token{};
  std::memcpy(&token, digest, sizeof token);
  return token;
}

static const unsigned char *bytesOf(std::string_view text) {
  return reinterpret_cast<const unsigned char *>(text.data());
}

// A fork must not catch a thread with one of OpenSSL's locks.

Token Token::of(std::string_view text) {
  auto lock = lockProcessTables();
  Digest digest;
  return firstHalfOf(SHA256(bytesOf(text), text.size(), digest.data()));
}

Token Token::derive(std::string_view purpose) const {
  auto lock = lockProcessTables();
  Digest digest;
  return firstHalfOf(HMAC(EVP_sha256(), this, sizeof *this, bytesOf(purpose),
                          purpose.size(), digest.data(), nullptr));
}

std::string Token::hex() const {
  return fmt::format("{:016x}{:016x}", words[0], words[1]);
}

} // namespace mc2::runtime
