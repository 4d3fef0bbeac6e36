// Bytes from other hosts: cut anywhere, or damaged.
#include "runtime/comm/net/Fabric.h"
#include "runtime/comm/net/Updates.h"
#include "runtime/comm/sockets/Channel.h"
#include "runtime/comm/sockets/Tcp.h"
#include "test/support/Ranks.h"

#include <numeric>
#include <random>

namespace mc2::test {
namespace {

using namespace runtime;
using namespace std::chrono_literals;

struct Memory {
  Replica replica() {
    return {progress.get(), std::as_writable_bytes(std::span(buffer))};
  }

  std::unique_ptr<Progress> progress = std::make_unique<Progress>();
  std::vector<uint8_t> buffer = std::vector<uint8_t>(200);
};

TEST(Updates, ArriveWholeInFramesOfAnySize) {
  for (size_t frameBytes : {1, 7, 24, 25, 1000}) {
    Memory source, mirror;
    std::iota(source.buffer.begin(), source.buffer.end(), 0);
    UpdateWriter writer(source.replica());
    writer.add({Update::WriteBuffer, 0, 150});
    writer.add({Update::WriteBuffer, 200, 0});
    writer.add({Update::WriteBuffer, 150, 50});
    writer.add({Update::Store, offsetof(Progress, finishedCalls), 9});
    UpdateReader reader(mirror.replica());
    std::vector<std::byte> frame(frameBytes);
    while (size_t bytes = writer.fill(frame)) {
      EXPECT_EQ(mirror.progress->finishedCalls, 0U);
      reader.apply(std::span(frame).first(bytes));
    }
    EXPECT_EQ(mirror.buffer, source.buffer);
    EXPECT_EQ(mirror.progress->finishedCalls, 9U);
  }
}

TEST(Updates, ThatReachOutsideAreRefused) {
  for (Update update :
       std::vector<Update>{{Update::WriteBuffer, 1, 200},
                           {Update::WriteBuffer, 201, 0},
                           {Update::WriteBuffer, 8, UINT64_MAX - 3},
                           {Update::WriteProgress, 0, sizeof(Progress) + 1},
                           {Update::Store, sizeof(Progress), 1},
                           {Update::Store, 4, 1},
                           {static_cast<Update::Kind>(3), 0, 0}}) {
    Memory mirror;
    EXPECT_THAT(errorOf([&] {
                  UpdateReader(mirror.replica())
                      .apply(std::as_bytes(std::span(&update, 1)));
                }),
                isError(MC2_LINK_FAILED, "does not fit"));
  }
}

TEST(Signature, AnyBytesCanBeShown) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string bytes(sizeof(Signature), '\0');
    std::ranges::generate(
        bytes, [&] { return random() % 2 ? random() : random() % 2 * 255; });
    std::string_view view = bytes;
    EXPECT_THAT(takeFrom<Signature>(view).value_or(Signature()).describe(),
                testing::HasSubstr("level"));
  }
}

class Door : public testing::Test {
protected:
  Door() {
    Socket listener = listenTcp(Address::loopback(), portsFrom(std::nullopt));
    address = boundAddress(listener);
    doorman.emplace(std::move(listener), [this] { return key; });
  }

  Socket callAndSay(std::string_view bytes) {
    int error = 0;
    Socket socket = dialTcp(address, error);
    PollSet set;
    set.add(socket.get(), POLLOUT);
    set.wait(Clock::now() + 60s);
    EXPECT_EQ(send(socket.get(), bytes.data(), bytes.size(), 0),
              std::ssize(bytes));
    return socket;
  }

  /// Returns those who have got in by the time that `caller` has, or has
  /// failed.
  std::vector<Channel> admit(Channel &caller) {
    std::vector<Channel> admitted;
    while (doorman && admitted.empty() && !caller.hasEnded()) {
      PollSet set;
      doorman->watch(set);
      caller.watch(set);
      set.wait(Clock::now() + 10ms);
      caller.receive();
      admitted = doorman->admit();
    }
    return admitted;
  }

  Token key = Token::random();
  Address address;
  std::optional<Doorman> doorman;
};

TEST_F(Door, StrangersNeitherGetInNorHoldUpOthers) {
  std::string hello = Tls(Tls::Client, key).outgoing;
  std::vector<Socket> strangers;
  for (int turn = 0; turn < 40; ++turn)
    for (std::string_view greeting :
         {std::string_view(), std::string_view(hello).substr(0, 15),
          std::string_view(hello), asBytes(key),
          std::string_view("GET / HTTP/1.1\r\nHost: x\r\n\r\n")})
      strangers.push_back(callAndSay(greeting));
  Channel member(address, key);
  member.send("hi");
  std::vector<Channel> admitted = admit(member);
  ASSERT_EQ(admitted.size(), 1U);
  EXPECT_EQ(admitted.front().await(Clock::now() + 60s), "hi");
}

TEST_F(Door, ACallerWithAnotherKeyIsDropped) {
  Channel stranger(address, Token::random());
  EXPECT_TRUE(admit(stranger).empty());
  EXPECT_FALSE(stranger.isTrusted());
  EXPECT_TRUE(doorman && doorman->hasSeenOtherKey());
}

TEST_F(Door, AMessageThatClaimsTooMuchEndsTheChannel) {
  Channel member(address, key);
  member.send(std::string(Channel::maxMessageBytes + 1, 'x'));
  Channel channel = std::move(admit(member).front());
  EXPECT_FALSE(channel.await(Clock::now() + 60s));
  EXPECT_TRUE(channel.hasEnded());
  EXPECT_EQ(channel.error(), EBADMSG);
}

bool isLetIn(const Fabric::Pass &expected, const Fabric::Pass &shown) {
  struct Silent final : Fabric::Client {
    size_t produce(int, std::span<std::byte>) override { return 0; }
    void consume(int, std::span<const std::byte>) override {}
    void onDataLinkLost(int, std::string_view) override { isLost = true; }
    bool isLost = false;
  } client;
  Fabric listener(Address::loopback(), client);
  Fabric caller(Address::loopback(), client);
  caller.connect(0, listener.listen(portsFrom(std::nullopt), {expected}),
                 shown);
  while (!client.isLost && !caller.isConnected(0)) {
    listener.progress();
    caller.progress();
  }
  return !client.isLost;
}

TEST(DataLink, NeedsThePassOfAnExpectedRank) {
  Token token = Token::random();
  EXPECT_TRUE(isLetIn({token, 1}, {token, 1}));
  EXPECT_FALSE(isLetIn({token, 1}, {token, 2}));
  EXPECT_FALSE(isLetIn({token, 1}, {Token::random(), 1}));
}

} // namespace
} // namespace mc2::test
