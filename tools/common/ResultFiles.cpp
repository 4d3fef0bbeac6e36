#include "tools/common/ResultFiles.h"

#include "runtime/support/Error.h"
#include "tools/common/Npy.h"

#include <atomic>
#include <csignal>
#include <fcntl.h>
#include <fstream>
#include <random>
#include <unistd.h>

namespace mc2::harness {

using namespace runtime;
namespace fs = std::filesystem;

namespace {

/// Temporary names beside the results. The files go away with their owner, also
/// if a signal such as Ctrl-C ends the process.
class Drafts {
public:
  Drafts(const fs::path &folder, size_t count) {
    std::random_device random;
    while (paths.size() < count)
      paths.push_back(folder / fmt::format(".mc2-run-{:08x}{:08x}.partial",
                                           random(), random()));
    current = this;
    for (auto &[signal, saved] : handlers) {
      saved = std::signal(signal, removeAndDie);
      // A signal that is ignored, as under nohup, stays so.
      if (saved == SIG_IGN)
        std::signal(signal, SIG_IGN);
    }
  }
  ~Drafts() {
    remove();
    for (auto [signal, saved] : handlers)
      std::signal(signal, saved);
    current = nullptr;
  }
  Drafts(const Drafts &) = delete;
  Drafts &operator=(const Drafts &) = delete;

  const fs::path &operator[](size_t index) const { return paths[index]; }

  /// Signals wait meanwhile, so that old and new results do not mix.
  void publishAs(std::span<const fs::path> results) const {
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &saved);
    size_t done = 0;
    while (done < paths.size() &&
           rename(paths[done].c_str(), results[done].c_str()) == 0)
      ++done;
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    if (done < paths.size())
      failWithErrno(fmt::format("write '{}'", results[done].string()));
  }

private:
  void remove() const {
    for (const fs::path &path : paths)
      unlink(path.c_str());
  }
  // NOLINTNEXTLINE(bugprone-signal-handler): it calls only unlink and raise.
  static void removeAndDie(int signal) {
    current.load()->remove();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  static inline std::atomic<const Drafts *> current;
  std::vector<fs::path> paths;
  std::array<std::pair<int, sighandler_t>, 3> handlers{
      {{SIGHUP, SIG_DFL}, {SIGINT, SIG_DFL}, {SIGTERM, SIG_DFL}}};
};

} // namespace

static void requireReplaceable(const fs::path &path) {
  std::error_code code;
  if (!fs::exists(fs::symlink_status(path, code)))
    return;
  if (fs::is_directory(path, code))
    reject("cannot write '{}': it is a folder", path.string());
  std::string start(npyMagic.size(), '\0');
  if (fs::is_regular_file(path, code))
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (start != npyMagic && fs::file_size(path, code) != 0)
    reject(
        "'{}' is not a .npy file, and so no earlier result; move it away, or "
        "choose another folder",
        path.string());
}

static void writeDraft(const fs::path &draft, const fs::path &result,
                       const Tensor &tensor) {
  std::string action = fmt::format("write '{}'", result.string());
  // A result that the user has made private stays so.
  std::error_code absent;
  fs::perms old = fs::status(result, absent).permissions();
  mode_t mode = absent ? 0666 : (static_cast<mode_t>(old) & 0666) | 0600;
  if (!FileDescriptor(
          open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)))
    failWithErrno(action, errno == ENOSPC || errno == EDQUOT
                              ? MC2_SYSTEM_ERROR
                              : MC2_INVALID_ARGUMENT);
  std::ofstream out(draft, std::ios::binary);
  writeNpy(tensor, out);
  if (out.close(); !out)
    failWithErrno(action);
}

void saveTensors(const fs::path &folder, std::span<const NamedTensor> tensors) {
  std::vector<fs::path> results;
  for (const NamedTensor &each : tensors)
    requireReplaceable(results.emplace_back(folder / (each.name + ".npy")));
  std::error_code code;
  if (fs::create_directories(folder, code); code)
    reject("cannot create the folder '{}': {}", folder.string(),
           code.message());
  Drafts drafts(folder, tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index)
    writeDraft(drafts[index], results[index], tensors[index].tensor);
  drafts.publishAs(results);
}

} // namespace mc2::harness
