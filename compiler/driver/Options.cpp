#include "compiler/driver/Options.h"

#include "compiler/driver/Outputs.h"
#include "compiler/elements/ElementSource.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

#include <array>

using namespace llvm;

namespace mc2 {

std::string getUsage() {
  return R"(usage: ops-compile [options] SOURCE.mlir... [SOURCE.cpp...] [OBJECT.o...] -o OUT

Compiles mc2 operators. Each public function of a source is an op. A source that
uses the macro DTYPE is compiled for f32, bf16 and f16, unless -D defines it.
Functions that it only declares are element functions, from the C or C++ sources.

  --shared          make libNAME.so, with NAME.h and NAME.json (the default)
  -c, -E            make an object for a later --shared; or only preprocess
  --emit=STAGE      print the code after a stage: input, ordered, fused,
                    buffers, overlapped, kernels, scheduled, target,
                    llvm-dialect, llvm or asm
  -o FILE           the output; what is printed goes to stdout without it
  --aclnn FOLDER    also write aclnn_OP.h there, with CANN's two-phase calls
  --save-temps      also write each stage, beside the output
  --target T[,T...] )" +
         listTargets() + R"(; or host, the default,
                    for all that suit this machine's CPU
  --shape w=KxN     fix the sizes of an argument; ? leaves one open
  --batch x=0, --sequence x=1, --shard w=0
                    say what an argument's dimension runs over, for the proof
  --soc NAME        define MC2_SOC_<FAMILY>, such as MC2_SOC_ASCEND910_93
  -D NAME[=VALUE], -U NAME, -I FOLDER
                    -DAICORE_EXCEPTION_RESTART lets ops rerun after a link fails
  -O0 ... -O3, -g   the default is -O2; none changes the bits of a result
  -Werror, -w, -Wno-NAME   what becomes of warnings
  -Rpass            say what was fused, and what was not and why
  --no-verify-invariance   compile also what may depend on the batch
  -MD, -MF FILE     list the files that were read, for Make or Ninja
  @FILE             read more arguments from FILE
  --help, --version

Of several --target, --soc, --emit or -O, the last one counts. A file that it
does not get by name is replaced only if ops-compile wrote it.
Exit status: 0 success, 1 failure, 2 bad usage or input.
)";
}

namespace {

struct Emittable {
  StringRef name;
  Output kind;
  Stage stage = Stage::LLVMDialect;
};

constexpr std::array<Emittable, 11> emittables{{
    {"input", Output::Mlir, Stage::Input},
    {"ordered", Output::Mlir, Stage::Ordered},
    {"fused", Output::Mlir, Stage::Fused},
    {"buffers", Output::Mlir, Stage::Buffers},
    {"overlapped", Output::Mlir, Stage::Overlapped},
    {"kernels", Output::Mlir, Stage::Kernels},
    {"scheduled", Output::Mlir, Stage::Scheduled},
    {"target", Output::Mlir, Stage::Target},
    {"llvm-dialect", Output::Mlir},
    {"llvm", Output::LLVM},
    {"asm", Output::Assembly},
}};

} // namespace

StringRef nameOf(Stage stage) {
  return std::ranges::find(emittables, stage, &Emittable::stage)->name;
}

static Error setStage(Options &options, StringRef name) {
  const auto *found = std::ranges::find(emittables, name, &Emittable::name);
  if (found == emittables.end())
    return createStringError(
        "unknown stage '" + name + "'; the stages are " +
        join(map_range(emittables,
                       [](const Emittable &each) { return each.name; }),
             ", "));
  options.kind = found->kind;
  options.stage = found->stage;
  return Error::success();
}

std::vector<std::string> getHostTargets() {
  std::vector<std::string> names;
  for (const Target &target : allTargets)
    if (!target.isGpu && target.runsOn(hostArchitecture))
      names.emplace_back(target.name);
  return names;
}

static Error setTargets(Options &options, StringRef list) {
  options.targets.clear();
  options.architecture.reset();
  std::vector<std::string> names;
  for (StringRef name : split(list, ','))
    if (name == "host")
      append_range(names, getHostTargets());
    else
      names.push_back(name.str());
  for (StringRef name : names) {
    const Target *target = findTarget(name);
    if (!target)
      return createStringError(describeUnknownTarget(name));
    if (target->architecture && options.architecture &&
        target->architecture != options.architecture)
      return createStringError("a library is for one architecture, so " + name +
                               " cannot join " + join(options.targets, ", "));
    if (target->architecture)
      options.architecture = target->architecture;
    if (!is_contained(options.targets, target->name))
      options.targets.emplace_back(target->name);
  }
  return Error::success();
}

static Error addShape(Options &options, StringRef text) {
  auto [argument, sizes] = text.split('=');
  FixedShape &shape =
      options.shapes.emplace_back(FixedShape{argument.str(), {}});
  for (StringRef size : split(sizes, 'x')) {
    unsigned number = 0;
    if (size != "?" && !to_integer(size, number, 10))
      return createStringError("--shape is '" + text +
                               "', but must be like w=4096x1024 or x=?x4096");
    shape.sizes.push_back(size == "?" ? -1 : int64_t{number});
  }
  options.recorded.push_back(json::fixUTF8(("--shape=" + text).str()));
  return Error::success();
}

static Error addMark(Options &options, StringRef flag, StringRef text) {
  auto [argument, axes] = text.split('=');
  Mark &mark = options.marks.emplace_back(
      Mark{flag.ltrim('-').str(), argument.str(), {}});
  bool takesList = flag != "--shard";
  SmallVector<StringRef> parts;
  axes.split(parts, ',');
  for (StringRef axis : parts) {
    unsigned number = 0;
    if (!to_integer(axis, number, 10) || (!takesList && !mark.axes.empty()))
      return createStringError(flag + " is '" + text +
                               "', but must be like x=0" +
                               (takesList ? " or x=0,1" : ""));
    mark.axes.push_back(number);
  }
  options.recorded.push_back(json::fixUTF8((flag + "=" + text).str()));
  return Error::success();
}

static Error setSoc(Options &options, StringRef name) {
  constexpr std::array families{
#define MC2_SOC(family, chips) std::pair<StringRef, StringRef>(family, chips),
#include "abi/socs.def"
#undef MC2_SOC
  };
  for (auto [family, chips] : families)
    if (name.equals_insensitive(family) ||
        any_of(split(chips, ' '), [&](StringRef chip) {
          return !chip.empty() && name.starts_with_insensitive(chip);
        })) {
      options.soc = family;
      return Error::success();
    }
  return createStringError("unknown SoC '" + name + "'; the SoCs are " +
                           join(make_first_range(families), ", ") +
                           ", and their chips");
}

/// Takes an option that real projects pass to Ascend's compiler, if it is next.
static bool parseAscendOption(Options &options,
                              ArrayRef<const char *> &arguments) {
  constexpr std::array prefixes{
      "--cce-", "--tiling_key=", "--op_relocatable_kernel_binary=",
      "--kernel-template-input="};
  StringRef argument = arguments.front();
  size_t count = 0;
  if (argument == "-mllvm" && arguments.size() > 1 &&
      StringRef(arguments[1]).starts_with("-cce-"))
    count = 2;
  else if (is_contained(
               {"--oom", "--save-temp-files", "-sanitizer", "-fpermissive"},
               argument) ||
           any_of(prefixes, [&](StringRef prefix) {
             return argument.starts_with(prefix);
           }))
    count = 1;
  append_range(options.ignored, arguments.take_front(count));
  arguments = arguments.drop_front(count);
  return count != 0;
}

/// Returns whether `argument` is an option that has no value.
static bool parseSwitch(Options &options, StringRef argument) {
  for (auto [flag, kind] : {std::pair{"--shared", Output::SharedLibrary},
                            {"-c", Output::Object},
                            {"-E", Output::Preprocessed},
                            {"--help", Output::Help},
                            {"-h", Output::Help},
                            {"--version", Output::Version}})
    if (argument == flag) {
      options.kind = kind;
      return true;
    }
  if (is_contained({"-O0", "-O1", "-O2", "-O3"}, argument))
    options.optimizationLevel = argument.back() - '0';
  else if (argument == "-g")
    options.hasDebugInfo = true;
  else if (argument == "--save-temps" || argument == "-save-temps")
    options.savesStages = true;
  else if (argument == "-Rpass" || argument.starts_with("-Rpass="))
    options.showsRemarks = true;
  else if (argument == "--no-verify-invariance")
    options.verifiesInvariance = false;
  else if (argument == "-MD")
    options.listsDependencies = true;
  else if (argument == "-w" || argument.starts_with("-W"))
    options.preprocessor.flags.push_back(argument.str());
  else
    return false;
  options.hasWarnings &= argument != "-w";
  if (argument == "-Werror" || argument == "-Wno-error")
    options.warningsAreErrors = argument == "-Werror";
  if (argument.starts_with("-O") || argument == "-g" ||
      argument == "--no-verify-invariance")
    options.recorded.push_back(argument.str());
  return true;
}

static Error setValue(Options &options, StringRef flag, StringRef value) {
  if (flag == "--soc")
    return setSoc(options, value);
  if (flag == "--shape")
    return addShape(options, value);
  if (is_contained({"--batch", "--sequence", "--shard"}, flag))
    return addMark(options, flag, value);
  if (flag == "-D" || flag == "-U") {
    if (!json::isUTF8(value))
      return createStringError("the value of " + flag + " is not UTF-8 text");
    options.recorded.push_back((flag + value).str());
  }
  if (flag == "--emit")
    return setStage(options, value);
  if (flag == "--target")
    return setTargets(options, value);
  if (flag == "-o")
    options.output = value;
  else if (flag == "--aclnn")
    options.aclnnFolder = value;
  else if (flag == "-MF")
    options.dependencyFile = value;
  else
    options.preprocessor.flags.push_back((flag + value).str());
  return Error::success();
}

/// Takes one option or input off `arguments`.
static Error parseOne(Options &options, ArrayRef<const char *> &arguments) {
  if (parseAscendOption(options, arguments))
    return Error::success();
  StringRef argument = arguments.consume_front();
  if (parseSwitch(options, argument))
    return Error::success();
  for (StringRef flag :
       {"--emit", "--target", "--shape", "--batch", "--sequence", "--shard",
        "--soc", "--aclnn", "-o", "-MF", "-D", "-U", "-I"}) {
    StringRef value = argument;
    if (!value.consume_front(flag))
      continue;
    if (value.empty() && !arguments.empty())
      value = arguments.consume_front();
    else if (flag.starts_with("--") && !value.empty() &&
             !value.consume_front("="))
      continue;
    if (value.empty())
      return createStringError(flag + " needs a value");
    return setValue(options, flag, value);
  }
  if (argument.starts_with("-"))
    return createStringError("unknown option '" + argument + "'; see --help");
  if (argument.starts_with("@"))
    return createStringError("cannot read '" + argument.drop_front() +
                             "': there is no such file");
  if (isElementSource(argument))
    options.elementSources.push_back(argument.str());
  else if (argument.ends_with(".mlir"))
    options.sources.push_back(argument.str());
  else if (argument.ends_with(".o"))
    options.objects.push_back(argument.str());
  else
    return createStringError(
        "'" + argument +
        "' is neither a source (.mlir, .c, .cpp) nor an object (.o)");
  return Error::success();
}

Expected<Options> parseOptions(ArrayRef<const char *> arguments) {
  BumpPtrAllocator texts;
  SmallVector<const char *> expanded(arguments);
  if (Error error = cl::ExpansionContext(texts, cl::TokenizeGNUCommandLine)
                        .expandResponseFiles(expanded))
    return error;

  Options options;
  for (StringRef argument : arguments)
    if (argument.consume_front("@"))
      options.argumentFiles.push_back(argument.str());
  arguments = expanded;
  while (!arguments.empty()) {
    if (Error error = parseOne(options, arguments))
      return error;
    if (options.kind == Output::Help || options.kind == Output::Version)
      return options;
  }
  if (!options.soc.empty()) {
    std::vector<std::string> &flags = options.preprocessor.flags;
    flags.insert(flags.begin(), "-DMC2_SOC_" + options.soc.upper());
    options.recorded.insert(options.recorded.begin(),
                            ("--soc=" + options.soc).str());
  }
  bool links = options.kind == Output::SharedLibrary;
  if (options.sources.empty() && !options.elementSources.empty())
    return createStringError(
        "element functions need the .mlir source that calls them");
  if (options.sources.empty() && options.objects.empty())
    return createStringError("no source given; see --help");
  if (!links && (options.sources.size() != 1 || !options.objects.empty()))
    return createStringError(
        "only --shared takes objects, or more than one source");
  if (!options.aclnnFolder.empty() && (!links || isStream(options.output)))
    return createStringError(
        "--aclnn needs --shared, and a file as the output");
  if (options.output.empty() && (links || options.kind == Output::Object))
    return createStringError("no output given; use -o FILE");
  // Other spellings of a path, and included files, show only later.
  if (is_contained(options.sources, options.output))
    return createStringError("the output '" + options.output +
                             "' is also an input");
  if (options.output.empty())
    options.output = "-";
  options.namesDependencyFile = !options.dependencyFile.empty();
  if (options.listsDependencies && !options.namesDependencyFile) {
    if (isStream(options.output))
      return createStringError("-MD needs -o FILE or -MF FILE");
    SmallString<128> path(options.output);
    sys::path::replace_extension(path, "d");
    options.dependencyFile = path.str();
  }
  return options;
}

} // namespace mc2
