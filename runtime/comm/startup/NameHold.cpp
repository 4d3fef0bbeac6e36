#include "runtime/comm/startup/NameHold.h"

#include "runtime/comm/sockets/LocalSocket.h"
#include "runtime/comm/startup/Answer.h"
#include "runtime/support/Process.h"

#include <algorithm>
#include <fmt/format.h>
#include <map>
#include <sys/eventfd.h>

namespace mc2::runtime {

using namespace std::chrono_literals;

/// A job that follows another may claim a rank of another server before word
/// has come that the old one has ended there, so that refusal waits this long.
/// Any other is prompt, since the running job might end meanwhile.
static constexpr auto deliberation = 1s;

static Token socketNameOf(const Token &name) { return name.derive("held"); }

/// All communicators of one name in a process share one.
class NameHold::Holder {
public:
  Holder(Socket listener, std::optional<Doorman> remoteDoor,
         std::string jobName, std::vector<RankInfo> infos)
      : jobName(std::move(jobName)), infos(std::move(infos)),
        localDoor(std::move(listener)), remoteDoor(std::move(remoteDoor)),
        stop(eventfd(0, EFD_CLOEXEC)) {
    if (!stop)
      failWithErrno("create an eventfd");
  }

  ~Holder() {
    eventfd_write(stop.get(), 1);
    if (thread.joinable())
      thread.join();
  }

  /// Returns false if it has given up the name.
  bool add(const NameHold *user, const Peers *peers) {
    std::scoped_lock lock(mutex);
    users[user] = peers;
    if (!thread.joinable())
      thread = startThread("mc2-name", [this] { run(); });
    return !isReleased;
  }

  void remove(const NameHold *user) {
    std::scoped_lock lock(mutex);
    users.erase(user);
  }

private:
  struct Claim {
    Channel channel;
    std::optional<RankInfo> info;
    Clock::time_point due;
  };

  void run();
  bool serve();
  bool releaseIfOver();
  /// Returns whether it is done with.
  bool judge(Claim &claim) const;

  std::string jobName;
  std::vector<RankInfo> infos;
  std::optional<Doorman> localDoor, remoteDoor;
  std::vector<Claim> claims;
  FileDescriptor stop;

  std::mutex mutex;
  /// The peers are null during start-up.
  std::map<const NameHold *, const Peers *> users;
  bool isReleased = false;
  std::thread thread;
};

static bool isWhole(const Peers &peers) {
  return !peers.hasFailed() &&
         std::ranges::count(peers.departures(), Departure::None) ==
             peers.size();
}

bool NameHold::Holder::releaseIfOver() {
  std::scoped_lock lock(mutex);
  isReleased = std::ranges::none_of(users, [](const auto &user) {
    return !user.second || isWhole(*user.second);
  });
  return isReleased;
}

bool NameHold::Holder::judge(Claim &claim) const {
  bool isDue = Clock::now() >= claim.due;
  if (!claim.info)
    return isDue || claim.channel.hasEnded();
  if (claim.info->membership == infos.front().membership)
    return true;
  auto rank = static_cast<size_t>(claim.info->rank);
  if (!isDue &&
      (rank >= infos.size() || !infos[rank].sharesMemoryWith(infos.front())))
    return false;

  const RankInfo &first = infos.front();
  std::string job = fmt::format("the job '{}', whose {} ranks began with {}",
                                jobName, infos.size(), first.name());
  constexpr std::string_view advice =
      "give each job its own name, MASTER_PORT or MC2_JOB_TOKEN";
  log(LogLevel::Warning,
      "{} claims to belong to {}, and was turned away; if two jobs were "
      "started alike, this one may have ranks of both: {}",
      claim.info->name(), job, advice);
  claim.channel.send(first.name());
  claim.channel.send(encodeRefusal(
      {MC2_INVALID_ARGUMENT, fmt::format("{} cannot join: {}, is already "
                                         "running; {}",
                                         claim.info->name(), job, advice)}));
  return true;
}

/// Returns whether to go on.
bool NameHold::Holder::serve() {
  PollSet set;
  set.add(stop.get());
  bool isIdle = claims.empty();
  for (std::optional<Doorman> *door : {&localDoor, &remoteDoor})
    if (*door) {
      (*door)->watch(set);
      isIdle &= !(*door)->hasCallers();
    }
  for (const Claim &claim : claims)
    if (!claim.info)
      claim.channel.watch(set);
  set.wait(isIdle ? Clock::time_point::max() : Clock::now() + 20ms);
  if (set.isReady(stop.get()))
    return false;

  for (std::optional<Doorman> *door : {&localDoor, &remoteDoor})
    if (*door)
      for (Channel &channel : (*door)->admit())
        claims.push_back({std::move(channel), {}, Clock::now() + deliberation});
  for (Claim &claim : claims)
    if (!claim.info) {
      std::string message = claim.channel.receive().value_or("");
      std::string_view bytes = message;
      claim.info = takeFrom<RankInfo>(bytes);
    }
  // The job must be seen to live after the claim was made.
  if (releaseIfOver())
    return false;
  std::erase_if(claims, [&](Claim &claim) { return judge(claim); });
  return true;
}

void NameHold::Holder::run() {
  for (bool goesOn = true; goesOn;) {
    try {
      goesOn = serve();
    } catch (...) {
      // The process may be out of descriptors for a moment.
      log(LogLevel::Info, "cannot answer a claim to the job's name: {}",
          currentError().what());
      std::this_thread::sleep_for(100ms);
    }
  }
  // The name must be free before those who asked go on.
  remoteDoor.reset();
  localDoor.reset();
  claims.clear();
}

NameHold::NameHold(const Token &name, std::string jobName,
                   std::vector<RankInfo> infos,
                   const std::function<std::optional<Doorman>()> &remoteDoor) {
  // A forked child has none of its parent's threads.
  static auto &holders =
      *new std::map<std::pair<uint64_t, std::string>, std::weak_ptr<Holder>>;
  std::pair key(forkGeneration(), name.hex());
  {
    auto lock = lockProcessTables();
    std::erase_if(holders,
                  [](const auto &entry) { return entry.second.expired(); });
    holder = holders[key].lock();
  }
  if (holder && holder->add(this, nullptr))
    return;
  if (holder)
    holder->remove(this);
  holder.reset();
  // If the name is taken, its holder has let this rank pass as one of its own.
  Socket listener = listenLocal(socketNameOf(name));
  if (!listener)
    return;
  holder = std::make_shared<Holder>(std::move(listener), remoteDoor(),
                                    std::move(jobName), std::move(infos));
  holder->add(this, nullptr);
  auto lock = lockProcessTables();
  holders[key] = holder;
}

NameHold::~NameHold() {
  if (holder)
    holder->remove(this);
}

void NameHold::follow(const Peers &peers) {
  if (holder)
    holder->add(this, &peers);
}

std::optional<Error> NameHold::ask(const Token &name, const RankInfo &info,
                                   Clock::time_point deadline) {
  Socket socket = connectLocal(socketNameOf(name));
  if (!socket)
    return std::nullopt;
  int pid = processAtOtherEnd(socket.get());
  Channel channel(std::move(socket));
  channel.send(asBytes(info));
  deadline = std::max(deadline, Clock::now() + 2 * deliberation);
  if (channel.await(deadline))
    if (std::optional<std::string> answer = channel.await(deadline))
      return decodeRefusal(*answer);
  if (channel.hasEnded())
    return std::nullopt;
  return Error(MC2_TIMEOUT,
               fmt::format("{} cannot join: rank 0 (pid {} on this host) of a "
                           "running job has the same job name, and does not "
                           "answer; it may be stopped",
                           info.name(), pid));
}

static std::map<std::string, Token> &memberships() {
  static auto &all = *new std::map<std::string, Token>;
  return all;
}

Token NameHold::membership(const Token &name) {
  auto lock = lockProcessTables();
  auto found = memberships().find(name.hex());
  return found == memberships().end() ? Token::random() : found->second;
}

void NameHold::setMembership(const Token &name, const Token &shared) {
  auto lock = lockProcessTables();
  memberships()[name.hex()] = shared;
}

} // namespace mc2::runtime
