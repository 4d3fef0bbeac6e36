#include "compiler/elements/ElementSource.h"

#include "compiler/support/ScratchFolder.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace llvm;

namespace mc2 {

/// The compiler brings mc2/element.h along, so that no -I is needed.
static constexpr StringLiteral elementHeader =
#include "element.h.inc"
    ;

bool isElementSource(StringRef path) {
  return is_contained({".c", ".cc", ".cpp", ".cxx"},
                      sys::path::extension(path));
}

static Expected<std::string> runClang(StringRef path,
                                      ArrayRef<std::string> flags,
                                      StringSet<> &files,
                                      raw_ostream &diagnostics) {
  Expected<ScratchFolder> folder = ScratchFolder::create();
  if (!folder)
    return folder.takeError();
  if (Error error = folder->write("mc2/element.h", elementHeader))
    return error;
  std::string output = folder->pathOf("bitcode"), log = folder->pathOf("log");
  std::string headers = folder->pathOf("headers"), own = folder->pathOf("");
  std::string hidesOwn = "-ffile-prefix-map=" + own + "=";
  // LLVM's passes would fold calls with the host's libm. A char is signed on
  // all hosts, so that they agree.
  SmallVector<StringRef> command{MC2_CLANG,
                                 "-c",
                                 "-emit-llvm",
                                 "-O2",
                                 "-Xclang",
                                 "-disable-llvm-passes",
                                 "-ffp-contract=off",
                                 "-fno-math-errno",
                                 "-fno-exceptions",
                                 "-fsigned-char",
                                 "-gline-tables-only",
                                 "-fdebug-compilation-dir=.",
                                 hidesOwn,
                                 "-isystem",
                                 own,
                                 "-Xclang",
                                 "-header-include-file",
                                 "-Xclang",
                                 headers,
                                 "-o",
                                 output,
                                 path};
  if (!path.ends_with(".c"))
    command.push_back("-std=c++20");
  append_range(command, flags);

  std::string problem;
  std::array<std::optional<StringRef>, 3> streams{"", log, log};
  int status = sys::ExecuteAndWait(MC2_CLANG, command, std::nullopt, streams, 0,
                                   0, &problem);
  diagnostics << expectedToOptional(folder->read("log")).value_or("");
  if (status < 0)
    return createStringError("element functions need " MC2_CLANG ": " +
                             problem);
  if (status != 0)
    return "";
  files.insert(path);
  std::string included =
      expectedToOptional(folder->read("headers")).value_or("");
  for (StringRef header : split(included, '\n'))
    if (!header.empty() && !header.starts_with(own))
      files.insert(header);
  return folder->read("bitcode");
}

std::optional<std::string> compileElementSource(StringRef path,
                                                ArrayRef<std::string> flags,
                                                StringSet<> &files,
                                                raw_ostream &diagnostics) {
  std::string bitcode;
  if (Error error = runClang(path, flags, files, diagnostics).moveInto(bitcode))
    diagnostics << path << ": error: " << toString(std::move(error)) << '\n';
  // Otherwise, Clang has said why.
  return bitcode.empty() ? std::nullopt : std::optional(bitcode);
}

} // namespace mc2
