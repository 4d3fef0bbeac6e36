#include "compiler/support/Subprocess.h"

#include "compiler/support/Checkpoint.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <csignal>
#include <dlfcn.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using namespace llvm;

namespace mc2 {

std::string findLlvmProgram(StringRef name) {
  // The compiler is in the prefix's bin/ or lib/. A program has no name here.
  Dl_info info;
  link_map *module = nullptr;
  dladdr1(reinterpret_cast<void *>(&findLlvmProgram), &info,
          reinterpret_cast<void **>(&module), RTLD_DL_LINKMAP);
  SmallString<128> own;
  bool isFound = !sys::fs::real_path(
      *module->l_name ? module->l_name : "/proc/self/exe", own);
  std::string bundled =
      (sys::path::parent_path(own) + "/../llvm/bin/" + name).str();
  return isFound && sys::fs::can_execute(bundled)
             ? bundled
             : (MC2_LLVM_PROGRAMS "/" + name).str();
}

static Expected<pid_t> start(ArrayRef<std::string> command,
                             ArrayRef<const MemoryFile *> files,
                             const char *folder, const MemoryFile &output,
                             const MemoryFile &messages) {
  std::vector<char *> arguments;
  for (const std::string &word : command)
    arguments.push_back(const_cast<char *>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (folder)
    posix_spawn_file_actions_addchdir_np(&actions, folder);
  // Duplicating a descriptor onto itself keeps it open in the child.
  for (const MemoryFile *file : files)
    posix_spawn_file_actions_adddup2(&actions, file->descriptor(),
                                     file->descriptor());
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(),
                                   STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages.descriptor(),
                                   STDERR_FILENO);

  // Beyond `ulimit -f`, the program then reports an error instead of a crash.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGXFSZ);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  int code = posix_spawn(&child, arguments.front(), &actions, &attributes,
                         arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0)
    return createStringError("cannot run " + command.front() + ": " +
                             sys::StrError(code));
  return child;
}

Expected<ProgramOutcome> runProgram(ArrayRef<std::string> command,
                                    ArrayRef<const MemoryFile *> files,
                                    const char *folder) {
  Expected<MemoryFile> output = MemoryFile::create();
  if (!output)
    return output.takeError();
  Expected<MemoryFile> messages = MemoryFile::create();
  if (!messages)
    return messages.takeError();
  Expected<pid_t> child = start(command, files, folder, *output, *messages);
  if (!child)
    return child.takeError();

  int status = 0;
  for (pid_t ended = 0; ended == 0;) {
    if (stopsAtCheckpoint())
      kill(*child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    ended = waitpid(*child, &status, WNOHANG);
    if (ended < 0)
      return createStringError("cannot wait for " + command.front() + ": " +
                               sys::StrError());
  }
  if (WIFSIGNALED(status))
    return createStringError(command.front() + " died of signal " +
                             Twine(WTERMSIG(status)));
  ProgramOutcome outcome{status == 0};
  if (Error error = output->read().moveInto(outcome.output))
    return error;
  if (Error error = messages->read().moveInto(outcome.messages))
    return error;
  return outcome;
}

} // namespace mc2
