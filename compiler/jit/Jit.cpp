// mc2/jit.h.
#include "mc2/jit.h"

#include "abi/Targets.h"
#include "compiler/driver/Compilation.h"
#include "compiler/jit/Cache.h"
#include "compiler/jit/ForkGuard.h"
#include "compiler/jit/Loader.h"
#include "compiler/support/Checkpoint.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace mc2;

namespace {

struct Request {
  Options options;
  Cache cache = Cache::standard();
};

} // namespace

static Expected<Request> parseRequest(const char *path, const char *source,
                                      const char *const *given) {
  if (!path || !StringRef(path).ends_with(".mlir"))
    return createStringError("the path is '" + Twine(path ? path : "") +
                             "', but must end in .mlir");
  Request request;
  SmallVector<const char *> arguments{"-c", path, "-o", "-"};
  for (; given && *given; ++given) {
    StringRef option = *given;
    unsigned megabytes = 0;
    if (option.consume_front("--cache="))
      request.cache.folder = option;
    else if (!option.consume_front("--cache-mb="))
      arguments.push_back(*given);
    else if (to_integer(option, megabytes, 10))
      request.cache.megabytes = megabytes;
    else
      return createStringError("--cache-mb is '" + option +
                               "', but must be a whole number");
  }
  Options &options = request.options;
  if (Error error = parseOptions(arguments).moveInto(options))
    return error;
  if (options.kind != Output::Object || options.output != "-" ||
      options.savesStages || !options.dependencyFile.empty())
    return createStringError("the JIT takes no option that chooses an output");
  if (options.architecture.value_or(hostArchitecture) != hostArchitecture)
    return createStringError("the JIT cannot compile for " +
                             join(options.targets, ", ") +
                             ": this machine has another architecture");
  if (options.targets.empty()) {
    std::array<char, 32> target{};
    if (mc2_get_setting("MC2_TARGET", target.data(), target.size()) != MC2_OK)
      return createStringError(Twine(mc2_last_error()));
    options.targets = {target.data()};
  }
  if (source)
    options.preprocessor.text = source;
  return request;
}

/// The preprocessed text stands for the source, its includes and all macros.
static std::string keyOf(const Options &options,
                         ArrayRef<PreprocessedSource> sources) {
  std::vector<std::string> inputs = options.recorded;
  inputs.push_back(join(options.targets, ","));
  for (const PreprocessedSource &source : sources) {
    inputs.emplace_back(source.isRestartable ? "restartable" : "once");
    inputs.push_back(source.text);
    append_range(inputs, source.elementBitcodes);
    // Messages for bad input name their line, and debug information its path.
    for (const TokenOrigin &origin : source.origins)
      inputs.push_back(
          ((options.hasDebugInfo ? origin.file
                                 : sys::path::filename(origin.file)) +
           ":" + Twine(origin.line))
              .str());
  }
  return Cache::keyOf(inputs);
}

static mc2_status report(mc2_status status, Error error,
                         raw_ostream &messages) {
  messages << "error: " << toString(std::move(error)) << '\n';
  return status;
}

static mc2_status provide(const Request &request, const mc2_library *&library,
                          raw_ostream &messages) {
  const Options &options = request.options;
  StringRef path = options.sources.front();
  auto sources = preprocessForTypes(path, options, messages);
  if (!sources)
    return MC2_INVALID_ARGUMENT;
  std::string key = keyOf(options, *sources);
  // Remarks come only from compiling.
  library = options.showsRemarks ? nullptr : findLoaded(key);
  if (library)
    return MC2_OK;

  Expected<HostCompiler> host =
      HostCompiler::create(hostArchitecture, options.optimizationLevel);
  if (!host)
    return report(MC2_SYSTEM_ERROR, host.takeError(), messages);
  std::optional<std::string> object =
      options.showsRemarks ? std::nullopt : request.cache.find(key);
  if (!object) {
    std::optional<Compiled> compiled =
        compile(path, *sources, options, *host, messages);
    if (!compiled)
      return MC2_INVALID_ARGUMENT;
    object = std::move(compiled->bytes);
    if (Error error = request.cache.store(key, *object))
      messages << "warning: cannot add to the cache "
               << toString(std::move(error)) << '\n';
  }
  if (Error error = load(key, *object).moveInto(library))
    return report(MC2_SYSTEM_ERROR, std::move(error), messages);
  return MC2_OK;
}

static std::string &latestMessages() {
  thread_local std::string messages;
  return messages;
}

static thread_local const volatile sig_atomic_t *stopFlag;

void mc2_jit_set_stop_flag(const volatile sig_atomic_t *flag) {
  stopFlag = flag;
}

mc2_status mc2_jit_compile(const char *path, const char *source,
                           const char *const *options,
                           const mc2_library **out_library) {
  ForkGuard forks;
  CheckpointHandler checkpoints([&] {
    forks.letForksPass();
    return stopFlag && __atomic_load_n(stopFlag, __ATOMIC_RELAXED) != 0;
  });
  latestMessages().clear();
  raw_string_ostream messages(latestMessages());
  if (!out_library)
    return report(MC2_INVALID_ARGUMENT,
                  createStringError("out_library is null"), messages);
  *out_library = nullptr;
  Expected<Request> request = parseRequest(path, source, options);
  if (!request)
    return report(MC2_INVALID_ARGUMENT, request.takeError(), messages);
  mc2_status status = provide(*request, *out_library, messages);
  if (!checkpoints.hasStopped())
    return status;
  latestMessages().clear();
  return report(MC2_ABORTED, createStringError("the compilation was stopped"),
                messages);
}

const char *mc2_jit_messages() { return latestMessages().c_str(); }
