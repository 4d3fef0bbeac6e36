#include "runtime/comm/startup/Secret.h"

#include "runtime/support/Handles.h"
#include "runtime/support/Process.h"
#include "runtime/support/Text.h"

#include <fcntl.h>
#include <filesystem>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mc2::runtime {

namespace fs = std::filesystem;

static constexpr size_t leastSecretBytes = 16, mostSecretBytes = 4096;

static fs::path secretPath() {
  // The XDG specification says to ignore a relative path.
  if (auto config = environmentValue("XDG_CONFIG_HOME");
      config && config->starts_with('/'))
    return fs::path(*config) / "mc2/secret";
  std::string home(environmentValue("HOME").value_or(""));
  passwd entry{}, *found = nullptr;
  std::array<char, 4096> room;
  if (home.empty() &&
      getpwuid_r(geteuid(), &entry, room.data(), room.size(), &found) == 0 &&
      found)
    home = entry.pw_dir;
  if (home.empty())
    reject("a job that spans hosts needs a secret, but there is no home to "
           "keep one in; set MC2_JOB_TOKEN on all hosts");
  return fs::path(home) / ".config/mc2/secret";
}

/// Ranks on several hosts may do this at once, in a home that they share. Only
/// the first link succeeds, also on NFS, and nobody sees half a file.
static void createSecret(const fs::path &path) {
  std::error_code ignored; // Creating the file reports the cause.
  fs::create_directories(path.parent_path(), ignored);
  std::string text = Token::random().hex() + Token::random().hex() + '\n';
  std::string draft = path.string() + ".XXXXXX";
  FileDescriptor file(mkostemp(draft.data(), O_CLOEXEC));
  errno = file ? EFBIG : errno;
  bool isMade =
      file && fileSizeLimit() >= std::ssize(text) &&
      write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      fsync(file.get()) == 0 &&
      (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  int error = errno;
  if (file)
    unlink(draft.c_str());
  if (!isMade)
    fail(MC2_SYSTEM_ERROR,
         "a job that spans hosts needs a secret, but '{}' cannot be made: {}; "
         "set MC2_JOB_TOKEN on all hosts",
         path.string(), std::generic_category().message(error));
}

static std::string readSecret() {
  fs::path path = secretPath();
  if (access(path.c_str(), F_OK) != 0)
    createSecret(path);
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  std::string text(mostSecretBytes + 1, '\0');
  ssize_t bytes = file && fstat(file.get(), &status) == 0
                      ? read(file.get(), text.data(), text.size())
                      : -1;
  if (bytes < 0)
    failWithErrno(fmt::format("read the secret in '{}'", path.string()));
  if (status.st_mode & (S_IRWXG | S_IRWXO))
    reject("the secret in '{0}' is open to other users (its mode is {1:o}); "
           "run chmod 600 '{0}'",
           path.string(), status.st_mode & ACCESSPERMS);

  // An editor may have added a byte order mark, or changed the line's end.
  std::string_view secret(text.data(), bytes), mark = "\xEF\xBB\xBF";
  secret = unwrap(secret.substr(secret.starts_with(mark) ? mark.size() : 0));
  if (secret.size() < leastSecretBytes || bytes == std::ssize(text))
    reject(
        "the secret in '{}' must have {} to {} bytes; delete the file to get "
        "a new one",
        path.string(), leastSecretBytes, mostSecretBytes);
  if (secret.find('\0') != secret.npos)
    reject("the secret in '{}' is not UTF-8 text", path.string());
  return std::string(secret);
}

Token rendezvousKey(const Job &job, const Settings &settings) {
  std::string secret = settings.jobToken;
  if (secret.empty() && !job.hasRandomName)
    secret = readSecret();
  return Token::of(secret).derive("meeting of " + job.name);
}

std::string adviceOnSecret(const Job &job, const Settings &settings) {
  if (!settings.jobToken.empty() || job.hasRandomName)
    return "MC2_JOB_TOKEN must be the same on all hosts";
  return fmt::format("copy '{}' from one host to all others, or set the same "
                     "MC2_JOB_TOKEN on all",
                     secretPath().string());
}

} // namespace mc2::runtime
