#include "compiler/driver/Driver.h"

#include "compiler/artifact/Header.h"
#include "compiler/artifact/SharedLibrary.h"
#include "compiler/driver/Compilation.h"
#include "compiler/driver/Outputs.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/WithColor.h"

using namespace llvm;

namespace mc2 {

namespace {

enum ExitStatus { Success = 0, Failure = 1, BadInput = 2 };

} // namespace

static ExitStatus report(ExitStatus status, Error error) {
  WithColor::error(errs(), "ops-compile") << toString(std::move(error)) << '\n';
  return status;
}

static Expected<std::string> readFile(StringRef path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return createStringError("cannot read '" + path +
                             "': " + buffer.getError().message());
  return (*buffer)->getBuffer().str();
}

static Architecture chooseArchitecture(const Options &options) {
  if (options.architecture || options.objects.empty())
    return options.architecture.value_or(hostArchitecture);
  return readArchitecture(
      expectedToOptional(readFile(options.objects.front())).value_or(""));
}

static Expected<std::vector<OutputFile>> link(const HostCompiler &host,
                                              ArrayRef<ObjectFile> objects,
                                              const Options &options) {
  StringRef output = options.output;
  StringRef fileName = sys::path::filename(output);
  Expected<SharedLibrary> library = linkSharedLibrary(host, objects, fileName);
  if (!library)
    return library.takeError();
  std::vector<OutputFile> files{
      {output.str(), std::move(library->bytes), "the output"}};
  // There is no folder beside /dev/null or a pipe.
  if (isStream(output))
    return files;
  std::string stem =
      (output.drop_back(fileName.size()) + getLibraryName(fileName)).str();
  files.push_back({stem + ".h", std::move(library->header), "the header",
                   isGeneratedHeader});
  files.push_back({stem + ".json", std::move(library->manifest), "the manifest",
                   isManifest});
  if (!options.aclnnFolder.empty())
    for (auto &[name, text] : library->aclnnHeaders)
      files.push_back({options.aclnnFolder + "/" + name, std::move(text),
                       "the header", isGeneratedHeader});
  return files;
}

static ExitStatus save(const Options &options, std::vector<OutputFile> files,
                       std::set<std::string> filesRead) {
  if (!options.dependencyFile.empty())
    if (Error error = describeDependencies(options.dependencyFile,
                                           options.namesDependencyFile,
                                           options.output, filesRead)
                          .moveInto(files.emplace_back()))
      return report(BadInput, std::move(error));
  for (const std::string &path : concat<const std::string>(
           options.elementSources, options.objects, options.argumentFiles))
    filesRead.insert(path);
  if (Error error = checkOutputs(files, filesRead))
    return report(BadInput, std::move(error));
  // If this fails, so does writing the headers, with the reason.
  if (!options.aclnnFolder.empty())
    std::ignore = sys::fs::create_directories(options.aclnnFolder);
  if (Error error = writeOutputs(files))
    return report(Failure, std::move(error));
  return Success;
}

static ExitStatus build(const Options &options, const HostCompiler &host) {
  std::vector<ObjectFile> objects;
  std::set<std::string> filesRead;
  std::vector<OutputFile> stages;
  for (const std::string &path :
       concat<const std::string>(options.sources, options.objects)) {
    Expected<std::string> bytes = readFile(path);
    if (!bytes)
      return report(BadInput, bytes.takeError());
    if (is_contained(options.sources, path)) {
      if (size_t zero = bytes->find('\0'); zero != std::string::npos)
        return report(BadInput, createStringError("'" + path +
                                                  "' is not UTF-8 text: byte " +
                                                  Twine(zero) + " is zero"));
      std::optional<Compiled> compiled;
      if (auto sources = preprocessForTypes(path, options, errs()))
        compiled = compile(path, *sources, options, host, errs());
      if (!compiled)
        return BadInput;
      *bytes = std::move(compiled->bytes);
      filesRead.merge(compiled->filesRead);
      SmallString<128> stem(isStream(options.output)
                                ? ""
                                : sys::path::parent_path(options.output));
      sys::path::append(stem, sys::path::stem(path));
      if (options.savesStages)
        append_range(stages, describeStages(stem, std::move(compiled->stages)));
    }
    objects.push_back({path, std::move(*bytes)});
  }

  std::vector<OutputFile> files;
  if (options.kind != Output::SharedLibrary)
    files.push_back(
        {options.output, std::move(objects.front().bytes), "the output"});
  else if (Error error = link(host, objects, options).moveInto(files)) {
    ExitStatus status = error.isA<LinkerError>() ? Failure : BadInput;
    return report(status, std::move(error));
  }
  append_range(files, stages);
  return save(options, std::move(files), std::move(filesRead));
}

int runCompiler(ArrayRef<const char *> arguments) {
  Expected<Options> options = parseOptions(arguments);
  if (!options)
    return report(BadInput, options.takeError());
  if (options->kind == Output::Help) {
    outs() << getUsage();
    return Success;
  }
  if (options->kind == Output::Version) {
    outs() << "ops-compile " MC2_VERSION " (LLVM " LLVM_VERSION_STRING ")\n";
    return Success;
  }
  if (!options->ignored.empty())
    WithColor::note(errs(), "ops-compile")
        << "ignoring what only Ascend's compiler takes: "
        << join(options->ignored, " ") << '\n';
  Expected<HostCompiler> host = HostCompiler::create(
      chooseArchitecture(*options), options->optimizationLevel);
  if (!host)
    return report(Failure, host.takeError());
  return build(*options, *host);
}

} // namespace mc2
