// What someone between two hosts can do with the bytes that pass.
#include "runtime/comm/sockets/Tls.h"
#include "runtime/support/Text.h"

#include <gmock/gmock.h>

namespace mc2::test {
namespace {

using namespace runtime;
using testing::HasSubstr;
using testing::Not;

struct End {
  End(Tls::Role role, const Token &key,
      int64_t recordsPerKey = Tls::defaultRecordsPerKey)
      : tls(role, key, recordsPerKey) {}

  bool take(std::string_view wire) {
    return tls.decrypt(wire, [&](std::string_view text) { heard += text; });
  }
  /// Returns whether `other` has accepted all that was waiting.
  bool passTo(End &other) {
    sent += tls.outgoing;
    return other.take(std::exchange(tls.outgoing, {}));
  }

  Tls tls;
  std::string sent, heard;
};

bool connect(End &client, End &server) {
  return client.passTo(server) && server.passTo(client) &&
         client.passTo(server) && client.tls.isEstablished() &&
         server.tls.isEstablished();
}

constexpr Token key{{0x6d63322074657374, 0x206b657920313238}};

TEST(Tls, NeitherTheKeyNorTheTextTravels) {
  End client(Tls::Client, key), server(Tls::Server, key);
  ASSERT_TRUE(connect(client, server));
  client.tls.encrypt("the weights");
  EXPECT_EQ(client.tls.outgoing.size(), 11 + Tls::recordOverhead);
  EXPECT_TRUE(client.passTo(server));
  EXPECT_EQ(server.heard, "the weights");
  EXPECT_THAT(client.sent + server.sent, Not(HasSubstr("weights")));
  EXPECT_THAT(client.sent + server.sent,
              Not(HasSubstr(std::string(asBytes(key)))));
}

TEST(Tls, AnotherKeyIsRefused) {
  End client(Tls::Client, Token::of("a guess")), server(Tls::Server, key);
  EXPECT_FALSE(client.passTo(server));
  EXPECT_FALSE(server.passTo(client));
  EXPECT_FALSE(client.tls.isEstablished() || server.tls.isEstablished());
}

TEST(Tls, ARecordingIsOfNoUseAndNoTwoSessionsAreAlike) {
  std::vector<std::string> records;
  for (int session = 0; session < 2; ++session) {
    End client(Tls::Client, key), server(Tls::Server, key);
    ASSERT_TRUE(connect(client, server));
    client.tls.encrypt("the same text");
    records.push_back(client.tls.outgoing);
    ASSERT_TRUE(client.passTo(server));
    EXPECT_FALSE(server.take(records.back()));

    End laterServer(Tls::Server, key), laterClient(Tls::Client, key);
    EXPECT_FALSE(laterServer.take(client.sent));
    EXPECT_FALSE(laterClient.take(server.sent));
    EXPECT_FALSE(laterServer.tls.isEstablished() ||
                 laterClient.tls.isEstablished());
  }
  EXPECT_NE(records[0], records[1]);
}

TEST(Tls, AnyFlippedBitOfARecordShowsAtOnce) {
  constexpr std::string_view text = "some";
  for (size_t bit = 0; bit < 8 * (text.size() + Tls::recordOverhead); ++bit) {
    End client(Tls::Client, key), server(Tls::Server, key);
    ASSERT_TRUE(connect(client, server));
    client.tls.encrypt(text);
    char &byte = client.tls.outgoing[bit / 8];
    byte = static_cast<char>(byte ^ 1 << bit % 8);
    bool isAccepted = client.passTo(server) && !server.tls.hasPartialRecord();
    // TLS ignores the version in a record's header.
    bool isVersion = bit / 8 == 1 || bit / 8 == 2;
    EXPECT_TRUE(!isAccepted || isVersion) << bit;
    EXPECT_EQ(server.heard, isAccepted ? text : "") << bit;
  }
}

TEST(Tls, ChangesItsKeyAfterSoManyRecords) {
  End client(Tls::Client, key, 3), server(Tls::Server, key);
  ASSERT_TRUE(connect(client, server));
  for (int record = 0; record < 10; ++record) {
    client.tls.encrypt("x");
    bool hasUpdate = client.tls.outgoing.size() > 1 + Tls::recordOverhead;
    EXPECT_EQ(hasUpdate, record > 0 && record % 3 == 0) << record;
    ASSERT_TRUE(client.passTo(server));
    EXPECT_FALSE(server.tls.hasPartialRecord());
  }
  EXPECT_EQ(server.heard, std::string(10, 'x'));
}

} // namespace
} // namespace mc2::test
