#include "compiler/driver/Outputs.h"

#include "compiler/support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <unistd.h>

using namespace llvm;

namespace mc2 {

bool isStream(StringRef path) {
  // These lead to a regular file if the shell has redirected them.
  if (is_contained({"-", "/dev/stdout", "/dev/stderr"}, path) ||
      path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/"))
    return true;
  sys::fs::file_status status;
  return !sys::fs::status(path, status) && sys::fs::is_other(status);
}

static std::string escapeForMake(StringRef path) {
  std::string escaped;
  for (char c : path)
    escaped.append(c == ' ' || c == '#' ? "\\"
                   : c == '$'           ? "$"
                                        : "")
        .push_back(c);
  return escaped;
}

Expected<OutputFile> describeDependencies(StringRef path, bool isNamed,
                                          StringRef output,
                                          const std::set<std::string> &inputs) {
  std::string rule = escapeForMake(output) + ":";
  for (const std::string &input : inputs)
    rule += " " + escapeForMake(input);
  if (StringRef(rule).contains('\n'))
    return createStringError("'" + path +
                             "' cannot list a path that holds a line break");
  OutputFile file{path.str(), rule + "\n", "the list of dependencies"};
  if (isNamed)
    return file;
  // Ours is one line, about an output that differs at most in its extension.
  file.isOurs = [stem = escapeForMake(sys::path::stem(output))](StringRef old) {
    return old.consume_back("\n") && !old.contains('\n') &&
           sys::path::stem(old.rtrim(':').split(": ").first) == stem;
  };
  return file;
}

static std::string digestOf(StringRef bytes) {
  return toHex(BLAKE3::hash<16>(arrayRefFromStringRef(bytes)));
}

/// Users edit stages, so a mark in the text could not tell ours from theirs. A
/// hidden file therefore lists the digest of each stage as we wrote it.
std::vector<OutputFile>
describeStages(StringRef stem, std::map<std::string, std::string> stages) {
  static constexpr StringLiteral heading =
      "Digests of what ops-compile --save-temps has written\n";
  SmallString<128> path(sys::path::parent_path(stem));
  sys::path::append(path, "." + sys::path::filename(stem) + ".stages");
  std::map<std::string, std::string> digests;
  if (sys::fs::is_regular_file(path))
    if (auto old = MemoryBuffer::getFile(path))
      for (StringRef line : drop_begin(split((*old)->getBuffer(), '\n')))
        if (auto [ending, digest] = line.split(' '); !digest.empty())
          digests.emplace(ending, digest);

  std::vector<OutputFile> files;
  for (auto &[ending, text] : stages) {
    std::string written = std::exchange(digests[ending], digestOf(text));
    files.push_back({(stem + "." + ending).str(), std::move(text),
                     "a stage of --save-temps", [written](StringRef old) {
                       return digestOf(old) == written;
                     }});
  }
  std::string list = heading.str();
  for (const auto &[ending, digest] : digests)
    list.append(ending).append(" ").append(digest).append("\n");
  files.push_back({std::string(path), list, "the digests of --save-temps",
                   [](StringRef old) { return old.starts_with(heading); }});
  return files;
}

static bool mayReplace(const OutputFile &file) {
  sys::fs::file_status link;
  // If the folder cannot be searched, writing will say so.
  if (!file.isOurs || sys::fs::status(file.path, link, /*follow=*/false))
    return true;
  if (!sys::fs::is_regular_file(file.path))
    return false;
  auto old = MemoryBuffer::getFile(file.path);
  if (!old)
    return false;
  StringRef bytes = (*old)->getBuffer();
  return bytes.empty() || bytes == file.bytes || file.isOurs(bytes);
}

Error checkOutputs(ArrayRef<OutputFile> files,
                   const std::set<std::string> &inputs) {
  std::map<std::filesystem::path, StringRef> roles;
  for (const OutputFile &file : files) {
    if (!file.isOurs && isStream(file.path))
      continue;
    auto refuse = [&](const Twine &problem) {
      return createStringError(file.role + " '" + file.path + "' " + problem);
    };
    if (any_of(inputs, [&](StringRef input) {
          return sys::fs::equivalent(input, file.path);
        }))
      return refuse("is also an input; choose another name with -o");
    std::error_code code;
    std::filesystem::path place = std::filesystem::weakly_canonical(
        std::filesystem::absolute(file.path, code), code);
    if (auto [other, isNew] = roles.emplace(place, file.role); !code && !isNew)
      return refuse("would also be " + other->second);
    if (sys::fs::is_directory(file.path))
      return refuse("is a folder");
    if (!mayReplace(file))
      return refuse(
          "would replace a file that is not as ops-compile writes it; move it "
          "away, or choose another name or folder with -o");
  }
  return Error::success();
}

static Error writeStream(const OutputFile &file) {
  if (file.path == "-")
    return writeAll(STDOUT_FILENO, file.bytes);
  int descriptor = open(file.path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor < 0)
    return errorCodeToError(errnoAsErrorCode());
  scope_exit closeIt([&] { close(descriptor); });
  return writeAll(descriptor, file.bytes);
}

Error writeOutputs(ArrayRef<OutputFile> files) {
  auto cannotWrite = [](const OutputFile &file, Error cause) {
    return createStringError("cannot write '" + file.path +
                             "': " + toString(std::move(cause)));
  };
  SmallVector<const OutputFile *> regular;
  for (const OutputFile &file : files)
    if (!isStream(file.path))
      regular.push_back(&file);
    else if (Error error = writeStream(file))
      return cannotWrite(file, std::move(error));

  // Ctrl-C waits for this moment to pass, so that it leaves no draft, and no
  // new library beside an old header.
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &saved);
  scope_exit unblock([&] { pthread_sigmask(SIG_SETMASK, &saved, nullptr); });

  std::vector<Draft> drafts;
  for (const OutputFile *file : regular) {
    Expected<Draft> draft =
        Draft::write(file->path, ".ops-compile-", 0666, file->bytes);
    if (!draft)
      return cannotWrite(*file, draft.takeError());
    drafts.push_back(std::move(*draft));
  }
  for (auto [file, draft] : zip_equal(regular, drafts))
    if (Error error = draft.publish())
      return cannotWrite(*file, std::move(error));
  return Error::success();
}

} // namespace mc2
