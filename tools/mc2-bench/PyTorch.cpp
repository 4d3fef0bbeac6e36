#include "tools/mc2-bench/PyTorch.h"

#include "runtime/support/Error.h"

#include <nlohmann/json.hpp>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mc2::bench {

using namespace runtime;

PyTorch::PyTorch(const std::string &script) {
  std::string path = MC2_BENCH_SCRIPTS "/" + script;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    failWithErrno("connect to PyTorch");
  channel = FileDescriptor(ends[0]);
  {
    FileDescriptor theirs(ends[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int stream : {STDIN_FILENO, STDOUT_FILENO})
      posix_spawn_file_actions_adddup2(&actions, theirs.get(), stream);
    std::array<const char *, 3> command{MC2_PYTORCH_PYTHON, path.c_str(),
                                        nullptr};
    // PyTorch allocates each result. Left alone, malloc would give large ones
    // back to the system, and it would pay for their pages in every call.
    setenv("GLIBC_TUNABLES",
           "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold="
           "1073741824",
           1);
    errno = posix_spawnp(&process, command[0], &actions, nullptr,
                         const_cast<char **>(command.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (errno != 0)
      failWithErrno("start " MC2_PYTORCH_PYTHON
                    "; tools/dev bench installs it");
  }
  versionText = readLine();
}

PyTorch::~PyTorch() {
  channel = {};
  waitpid(process, nullptr, 0);
}

std::string PyTorch::readLine() {
  std::string line;
  for (char next = 0; read(channel.get(), &next, 1) == 1; line += next)
    if (next == '\n')
      return line;
  fail(MC2_SYSTEM_ERROR,
       "{} ended without an answer; tools/dev bench installs what it needs",
       MC2_PYTORCH_PYTHON);
}

nlohmann::json PyTorch::ask(const nlohmann::json &request) {
  std::string line = request.dump() + "\n";
  if (send(channel.get(), line.data(), line.size(), MSG_NOSIGNAL) !=
      std::ssize(line))
    failWithErrno("write to PyTorch");
  return nlohmann::json::parse(readLine());
}

} // namespace mc2::bench
