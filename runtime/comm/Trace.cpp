#include "runtime/comm/Trace.h"

#include "runtime/support/Process.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <set>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace mc2::runtime {

static constexpr std::string_view ending = "\n]\n", noEvents = "[\n]\n";

// Locks on these bytes of the file coordinate the processes. One at a time
// holds the first while it writes, and all share the second for as long as they
// live.
static constexpr off_t writingByte = 0, usersByte = 1;

static std::string quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false,
                                   nlohmann::json::error_handler_t::replace);
}

/// Returns false if another holds the byte for longer than `patience`. A rank
/// that is stopped while it holds a lock must not hang the others.
static bool setLock(const FileDescriptor &file, off_t byte, short type,
                    std::chrono::milliseconds patience = {}) {
  struct flock range{
      .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  auto giveUp = Clock::now() + patience;
  while (fcntl(file.get(), F_OFD_SETLK, &range) != 0 && errno == EAGAIN) {
    if (Clock::now() >= giveUp)
      return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

/// A lock lasts as long as a descriptor of its open file does.
static void keepLocksUntilExit(const FileDescriptor &file,
                               const struct stat &status) {
  auto lock = lockProcessTables();
  static auto &kept = *new std::set<std::pair<dev_t, ino_t>>;
  if (kept.emplace(status.st_dev, status.st_ino).second)
    fcntl(file.get(), F_DUPFD_CLOEXEC, 0);
}

Trace::Trace(const std::string &path, const RankInfo &info)
    : path(path),
      file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)),
      rank(info.rank),
      heading(
          fmt::format(",\n{{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":{},"
                      "\"args\":{{\"name\":{}}}}}",
                      rank, quote(info.name()))) {
  struct stat status{};
  if (!file || lseek(file.get(), 0, SEEK_END) < 0 ||
      fstat(file.get(), &status) != 0)
    failWithErrno(fmt::format("write to '{}' (MC2_TRACE)", path),
                  MC2_INVALID_ARGUMENT);
  if (!S_ISREG(status.st_mode))
    return;
  requireTrace();
  if (setLock(file, usersByte, F_WRLCK)) {
    off_t size = lseek(file.get(), 0, SEEK_END);
    if (!replaceEnd(0, noEvents, size) ||
        ftruncate(file.get(), noEvents.size()) != 0) {
      endTracing();
      return;
    }
  }
  setLock(file, usersByte, F_RDLCK, std::chrono::seconds(1));
  keepLocksUntilExit(file, status);
}

void Trace::requireTrace() const {
  constexpr std::string_view start =
      "[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":";
  std::array<char, start.size()> bytes;
  ssize_t size = pread(file.get(), bytes.data(), bytes.size(), 0);
  if (size < 0)
    failWithErrno(fmt::format("read '{}' (MC2_TRACE)", path),
                  MC2_INVALID_ARGUMENT);
  // Another rank may be halfway through emptying it, or its first write.
  std::string_view found(bytes.data(), size);
  if (!start.starts_with(found) && !found.starts_with(noEvents))
    reject("'{}' (MC2_TRACE) holds something else than a trace of mc2; delete "
           "it, or choose another file",
           path);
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
  if (!setLock(file, writingByte, F_WRLCK, std::chrono::milliseconds(100)))
    return log(LogLevel::Warning,
               "'{}' (MC2_TRACE) is locked, and lacks a call", path);
  events.insert(0, std::exchange(heading, ""));
  events += ending;
  off_t size = lseek(file.get(), 0, SEEK_END);
  bool isFirst = size <= std::ssize(noEvents);
  if (isFirst)
    events.front() = '[';
  if (replaceEnd(isFirst ? 0 : size - std::ssize(ending), events, size))
    setLock(file, writingByte, F_UNLCK);
  else
    endTracing();
}

bool Trace::replaceEnd(off_t position, std::string_view text, off_t size) {
  if (position + std::ssize(text) > fileSizeLimit()) {
    errno = EFBIG;
    return false;
  }
  ssize_t written = pwrite(file.get(), text.data(), text.size(), position);
  if (written == std::ssize(text))
    return true;
  if (written < 0)
    return false;
  // Restoring the old end needs no more room on the disk.
  std::string_view old = position == 0 ? noEvents : ending;
  std::ignore = pwrite(file.get(), old.data(), old.size(), position);
  std::ignore = ftruncate(file.get(), size);
  errno = ENOSPC;
  return false;
}

void Trace::endTracing() {
  log(LogLevel::Warning,
      "cannot write to '{}' (MC2_TRACE), so tracing ends: {}", path,
      std::generic_category().message(errno));
  // An empty file is not JSON. A device or a link is the user's.
  if (struct stat status{}; lstat(path.c_str(), &status) == 0 &&
                            S_ISREG(status.st_mode) && status.st_size == 0)
    unlink(path.c_str());
  setLock(file, writingByte, F_UNLCK);
  file = {};
}

} // namespace mc2::runtime
