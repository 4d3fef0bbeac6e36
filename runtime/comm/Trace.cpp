#include "runtime/comm/Trace.h"

#include "runtime/support/Process.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>
#include <unistd.h>

namespace mc2::runtime {

static constexpr std::string_view ending = "\n]\n";

static std::string quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false,
                                   nlohmann::json::error_handler_t::replace);
}

static bool isNewToThisProcess(const std::string &path) {
  auto lock = lockProcessTables();
  static auto &paths = *new std::set<std::string>;
  return paths.insert(path).second;
}

Trace::Trace(const std::string &path, const Card &card)
    : path(path), rank(card.rank) {
  int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK;
  file = FileDescriptor(open(
      path.c_str(), flags | (isNewToThisProcess(path) ? O_TRUNC : 0), 0666));
  if (!file || lseek(file.get(), 0, SEEK_END) < 0)
    failWithErrno(fmt::format("write to '{}' (MC2_TRACE)", path),
                  MC2_INVALID_ARGUMENT);
  events = fmt::format(",\n{{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":{},"
                       "\"args\":{{\"name\":{}}}}}",
                       rank, quote(card.name()));
}

void Trace::addSpan(std::string_view name, Clock::time_point begin,
                    Clock::time_point end, std::string_view arguments) {
  // Exact decimals, so that spans nest.
  auto microseconds = [](std::chrono::nanoseconds time) {
    return fmt::format("{}.{:03}", time.count() / 1000, time.count() % 1000);
  };
  events +=
      fmt::format(",\n{{\"ph\":\"X\",\"name\":{},\"pid\":{},\"tid\":{},\"ts\":{"
                  "},\"dur\":{}{}}}",
                  name, rank, thread, microseconds(begin.time_since_epoch()),
                  microseconds(end - begin), arguments);
}

void Trace::beginCall() {
  thread = gettid();
  phase = Phase::Transfer;
  callStart = phaseStart = Clock::now();
}

Trace::Phase Trace::enter(Phase next) noexcept {
  constexpr std::array names{"\"transfer\"", "\"compute\"", "\"wait\""};
  Clock::time_point now = Clock::now();
  size_t size = events.size();
  try {
    addSpan(names[static_cast<size_t>(phase)], phaseStart, now, "");
  } catch (const std::exception &) {
    events.erase(size); // A gap in the timeline must not fail the call.
  }
  phaseStart = now;
  return std::exchange(phase, next);
}

void Trace::endCall(std::string_view op, std::string_view details) {
  enter(Phase::Transfer);
  addSpan(quote(op), callStart, phaseStart,
          fmt::format(",\"args\":{{\"details\":{}}}", quote(details)));
  if (file)
    flush();
  events.clear();
}

void Trace::flush() {
  // A rank that is stopped while it holds the lock must not hang the others.
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  auto giveUp = Clock::now() + std::chrono::milliseconds(100);
  while (fcntl(file.get(), F_OFD_SETLK, &whole) != 0 && errno == EAGAIN) {
    if (Clock::now() >= giveUp)
      return log(LogLevel::Warning,
                 "'{}' (MC2_TRACE) is locked, and lacks a call", path);
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  off_t position =
      std::max<off_t>(0, lseek(file.get(), 0, SEEK_END) - std::ssize(ending));
  if (position == 0)
    events.front() = '[';
  events += ending;
  errno = ENOSPC;
  if (pwrite(file.get(), events.data(), events.size(), position) !=
      std::ssize(events)) {
    log(LogLevel::Warning,
        "cannot write to '{}' (MC2_TRACE), so tracing ends: {}", path,
        std::generic_category().message(errno));
    file = {};
    return;
  }
  whole.l_type = F_UNLCK;
  fcntl(file.get(), F_OFD_SETLK, &whole);
}

} // namespace mc2::runtime
