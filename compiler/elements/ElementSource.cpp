#include "compiler/elements/ElementSource.h"

#include "compiler/support/Subprocess.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace mc2 {

/// The compiler brings mc2/element.h along, so that no -I is needed.
static constexpr StringLiteral elementHeader =
#include "element.h.inc"
    ;

/// Clang finds the header in this folder, which exists only in an overlay.
static constexpr StringLiteral ownFolder = "/mc2-built-in/";

static std::string describeOverlay(const MemoryFile &header) {
  json::Object file{{"type", "file"},
                    {"name", (ownFolder + "mc2/element.h").str()},
                    {"external-contents", header.path()}};
  return formatv("{0}", json::Value(json::Object{
                            {"version", 0},
                            {"use-external-names", false},
                            {"roots", json::Array{std::move(file)}}}));
}

bool isElementSource(StringRef path) {
  return is_contained({".c", ".cc", ".cpp", ".cxx"},
                      sys::path::extension(path));
}

static Expected<std::string> runClang(StringRef path,
                                      ArrayRef<std::string> flags,
                                      StringSet<> &files,
                                      raw_ostream &diagnostics) {
  Expected<MemoryFile> header = MemoryFile::create(elementHeader);
  if (!header)
    return header.takeError();
  Expected<MemoryFile> overlay = MemoryFile::create(describeOverlay(*header));
  if (!overlay)
    return overlay.takeError();
  Expected<MemoryFile> includes = MemoryFile::create();
  if (!includes)
    return includes.takeError();
  // LLVM's passes would fold calls with the host's libm. A char is signed on
  // all hosts, so that they agree.
  std::vector<std::string> command{
      findLlvmProgram("clang"),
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
      "-fno-crash-diagnostics",
      ("-ffile-prefix-map=" + ownFolder + "=").str(),
      "-ivfsoverlay",
      overlay->path(),
      "-isystem",
      ownFolder.str(),
      "-Xclang",
      "-header-include-file",
      "-Xclang",
      includes->path(),
      "-o",
      "-",
      path.str()};
  if (!path.ends_with(".c"))
    command.emplace_back("-std=c++20");
  append_range(command, flags);

  Expected<ProgramOutcome> outcome =
      runProgram(command, {&*header, &*overlay, &*includes});
  if (!outcome)
    return createStringError("element functions need Clang: " +
                             toString(outcome.takeError()));
  diagnostics << outcome->messages;
  if (!outcome->hasSucceeded)
    return "";
  Expected<std::string> included = includes->read();
  if (!included)
    return included.takeError();
  files.insert(path);
  for (StringRef file : split(*included, '\n'))
    if (!file.empty() && !file.starts_with(ownFolder))
      files.insert(file);
  return std::move(outcome->output);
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
