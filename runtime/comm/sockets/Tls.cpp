#include "runtime/comm/sockets/Tls.h"

#include "runtime/support/Error.h"
#include "runtime/support/Process.h"
#include "runtime/support/Sizes.h"
#include "runtime/support/Text.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

namespace mc2::runtime {

template <typename Result>
static Result check(Result result, std::string_view action) {
  if (!result) {
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    fail(MC2_SYSTEM_ERROR, "OpenSSL cannot {}: {}", action,
         reason ? reason : "it gives no reason");
  }
  return result;
}

/// OpenSSL takes a pre-shared key in the form of a session to resume.
static SSL_SESSION *toSession(SSL *ssl) {
  const auto &key = *static_cast<const Token *>(SSL_get_app_data(ssl));
  constexpr std::array<unsigned char, 2> aes128GcmSha256{0x13, 0x01};
  const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes128GcmSha256.data());
  SSL_SESSION *session = SSL_SESSION_new();
  if (session && cipher &&
      SSL_SESSION_set1_master_key(
          session, reinterpret_cast<const unsigned char *>(&key), sizeof key) &&
      SSL_SESSION_set_cipher(session, cipher) &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
    return session;
  SSL_SESSION_free(session);
  return nullptr;
}

static int offerKey(SSL *ssl, const EVP_MD *, const unsigned char **identity,
                    size_t *length, SSL_SESSION **session) {
  static constexpr std::array<unsigned char, 3> name{'m', 'c', '2'};
  *identity = name.data();
  *length = name.size();
  *session = toSession(ssl);
  return *session != nullptr;
}

static int findKey(SSL *ssl, const unsigned char *, size_t,
                   SSL_SESSION **session) {
  *session = toSession(ssl);
  return *session != nullptr;
}

SSL_CTX *Tls::context() {
  // The context has a library of its own, which is never freed: OpenSSL frees
  // the default one at exit, when a network thread may still be running.
  static SSL_CTX *const shared = [] {
    SSL_CTX *made = check(SSL_CTX_new_ex(check(OSSL_LIB_CTX_new(), "start"),
                                         nullptr, TLS_method()),
                          "start");
    check(SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) &&
              SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") &&
              SSL_CTX_set1_groups_list(made, "X25519") &&
              SSL_CTX_set_num_tickets(made, 0),
          "set up TLS 1.3");
    SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT |
                                    SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(made, offerKey);
    SSL_CTX_set_psk_find_session_callback(made, findKey);
    return made;
  }();
  return shared;
}

/// Reads from `incoming` and writes to `outgoing`. OpenSSL's memory BIO would
/// copy every byte once more in each direction.
BIO *Tls::newTransport(Tls &owner) {
  static const BIO_METHOD *const method = [] {
    BIO_METHOD *made =
        check(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "mc2"), "start");
    BIO_meth_set_read(made, [](BIO *bio, char *data, int room) {
      std::string_view &from = static_cast<Tls *>(BIO_get_data(bio))->incoming;
      BIO_clear_retry_flags(bio);
      if (from.empty()) {
        BIO_set_retry_read(bio);
        return -1;
      }
      size_t bytes = from.copy(data, room);
      from.remove_prefix(bytes);
      return static_cast<int>(bytes);
    });
    BIO_meth_set_write(made, [](BIO *bio, const char *data, int bytes) {
      try {
        static_cast<Tls *>(BIO_get_data(bio))->outgoing.append(data, bytes);
        return bytes;
      } catch (const std::bad_alloc &) {
        return -1;
      }
    });
    BIO_meth_set_ctrl(made, [](BIO *, int command, long, void *) -> long {
      return command == BIO_CTRL_FLUSH;
    });
    return made;
  }();
  BIO *transport = check(BIO_new(method), "start a session");
  BIO_set_data(transport, &owner);
  BIO_set_init(transport, 1);
  return transport;
}

Tls::Tls(Role role, const Token &sharedKey, int64_t recordsPerKey)
    : key(sharedKey), recordsPerKey(recordsPerKey), session(nullptr, SSL_free) {
  // A fork must not catch this thread with one of OpenSSL's locks. Only
  // handshakes take them.
  auto lock = lockProcessTables();
  session.reset(check(SSL_new(context()), "start a session"));
  BIO *transport = newTransport(*this);
  SSL_set_bio(session.get(), transport, transport);
  SSL_set_app_data(session.get(), &key);
  if (role == Server) {
    SSL_set_accept_state(session.get());
    return;
  }
  // No certificate is trusted, so none can stand in for the key.
  SSL_set_verify(session.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_connect_state(session.get());
  shakeHands();
}

Tls::~Tls() {
  auto lock = lockProcessTables();
  session.reset();
}

void Tls::shakeHands() {
  auto lock = lockProcessTables();
  ERR_clear_error();
  int result = SSL_do_handshake(session.get());
  established = result == 1 && SSL_session_reused(session.get());
  isBroken = !established &&
             SSL_get_error(session.get(), result) != SSL_ERROR_WANT_READ;
  ERR_clear_error(); // The program may use OpenSSL on this thread too.
}

bool Tls::decrypt(std::string_view wire,
                  const std::function<void(std::string_view)> &deliver) {
  incoming = wire;
  if (!established && !isBroken)
    shakeHands();
  std::array<char, recordBytes> plaintext;
  ERR_clear_error();
  while (established && !isBroken && !incoming.empty()) {
    int bytes = SSL_read(session.get(), plaintext.data(), recordBytes);
    if (bytes > 0)
      deliver({plaintext.data(), static_cast<size_t>(bytes)});
    else
      isBroken = SSL_get_error(session.get(), bytes) != SSL_ERROR_WANT_READ;
  }
  ERR_clear_error();
  incoming = {};
  return !isBroken;
}

bool Tls::hasPartialRecord() const { return SSL_has_pending(session.get()); }

void Tls::encrypt(std::string_view plaintext) {
  if (isBroken || plaintext.empty())
    return;
  if (records >= recordsPerKey) {
    check(SSL_key_update(session.get(), SSL_KEY_UPDATE_NOT_REQUESTED),
          "change the key");
    records = 0;
  }
  records += ceilDiv(std::ssize(plaintext), recordBytes);
  size_t written = 0;
  check(
      SSL_write_ex(session.get(), plaintext.data(), plaintext.size(), &written),
      "encrypt");
}

} // namespace mc2::runtime
