// TLS 1.3 between two ranks that share a key, on bytes that the caller moves.
#ifndef MC2_RUNTIME_COMM_SOCKETS_TLS_H
#define MC2_RUNTIME_COMM_SOCKETS_TLS_H

#include "runtime/support/Token.h"

#include <functional>
#include <memory>

struct bio_st;
struct ssl_ctx_st;
struct ssl_st;

namespace mc2::runtime {

/// The key only authenticates the handshake, and never travels. Each session
/// draws its own traffic keys by Diffie-Hellman, so a recording of one cannot
/// be replayed or decrypted later, and no two sessions share a nonce.
class Tls {
public:
  enum Role { Client, Server };

  /// The most plaintext in a record, and what a record adds to it.
  static constexpr size_t recordBytes = 16 << 10, recordOverhead = 22;
  /// RFC 8446 allows AES-GCM about 2^24.5 records under one key.
  static constexpr int64_t defaultRecordsPerKey = 1 << 22;

  Tls(Role role, const Token &key,
      int64_t recordsPerKey = defaultRecordsPerKey);
  Tls(const Tls &) = delete;
  ~Tls();

  /// Whether the other end has proved that it has the key.
  bool isEstablished() const { return established; }

  /// Passes on the plaintext of the records that `wire` completes. Returns
  /// false, for good, if a byte was changed or the other end lacks the key.
  [[nodiscard]] bool
  decrypt(std::string_view wire,
          const std::function<void(std::string_view)> &deliver);
  /// Whether the bytes so far end in the middle of a record.
  bool hasPartialRecord() const;

  /// Adds to `outgoing`. The session must be established.
  void encrypt(std::string_view plaintext);

  /// What waits to be sent. The caller erases what has gone.
  std::string outgoing;

private:
  static ssl_ctx_st *context();
  static bio_st *newTransport(Tls &owner);
  void shakeHands();

  Token key;
  int64_t recordsPerKey, records = 0;
  std::string_view incoming;
  bool established = false, isBroken = false;
  std::unique_ptr<ssl_st, void (*)(ssl_st *)> session;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_SOCKETS_TLS_H
