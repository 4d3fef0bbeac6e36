// What other ranks send.
#include "runtime/comm/net/Note.h"
#include "runtime/comm/net/Updates.h"
#include "runtime/comm/ranks/RankInfo.h"
#include "runtime/comm/sockets/Channel.h"
#include "runtime/comm/sockets/LocalSocket.h"
#include "runtime/comm/startup/Job.h"
#include "test/fuzz/Parsers.h"

namespace mc2::fuzz {

using namespace runtime;

static constexpr int ranks = 2;

void readJobId(std::string_view bytes) {
  mc2_job_id id{};
  bytes.copy(id.bytes, sizeof id.bytes);
  jobFromId(id, 0, ranks);
}

void readRankInfos(std::string_view bytes) {
  std::vector<RankInfo> infos = takeRankInfos(bytes);
  checkRankInfos(infos, ranks);
  for (const RankInfo &info : infos)
    require(!infos[info.rank].listener.describe().empty(), info.name());
}

void readControlLink(std::string_view bytes) {
  static const Token name = Token::random();
  static const Socket listener = listenLocal(name);
  require(send(connectLocal(name).get(), bytes.data(), bytes.size(), 0) ==
              std::ssize(bytes),
          "cannot send the input");
  Channel channel(listener.accept());
  while (std::optional<std::string> message = channel.receive()) {
    std::string_view text = *message;
    std::optional<Note> note = takeNote(text, ranks);
    if (!note)
      fail(MC2_LINK_FAILED, "a damaged note");
    require(note->rank < ranks && note->otherRank < ranks,
            "a note is about an unknown rank");
    if (note->kind == Note::Fail)
      fail(failureOf(note->value), "{}", text);
    if (std::optional<Address> address = takeFrom<Address>(text))
      address->describe();
  }
  require(channel.hasEnded(), "the channel waits on a closed socket");
}

void readDataLink(std::string_view bytes) {
  auto progress = std::make_unique<Progress>();
  std::vector<std::byte> buffer(256);
  UpdateReader reader({progress.get(), buffer});
  size_t piece = takeFrom<uint8_t>(bytes).value_or(0) + 1;
  for (size_t start = 0; start < bytes.size(); start += piece)
    reader.apply(toSpan(bytes.substr(start, piece)));
  for (const Progress::Posting &posting : progress->postings)
    posting.content.signature.describe();
}

} // namespace mc2::fuzz
