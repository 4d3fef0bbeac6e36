#include "compiler/driver/Options.h"

#include "compiler/target/CpuTarget.h"

#include "llvm/ADT/StringExtras.h"

#include <array>

using namespace llvm;

namespace mc2 {

StringRef getUsage() {
  return R"(usage: ops-compile [options] SOURCE.mlir... [OBJECT.o...] -o OUTPUT

Compiles mc2 operators. Each public function of a source is an op. A source that
uses the macro DTYPE is compiled for f32, bf16 and f16, unless -D defines it.

  --shared          make libNAME.so, with NAME.h and NAME.json (the default)
  -c                make an object, for a later --shared
  -E                print the preprocessed source
  --emit=STAGE      print the code after a stage: input, ordered, buffers,
                    overlapped, target, llvm-dialect, llvm or asm
  -o FILE           the output; what is printed goes to stdout without it
  --target T[,T...] avx512, avx2, generic; by default all, chosen at load
  -D NAME[=VALUE]   define a macro; AICORE_EXCEPTION_RESTART lets ops run again
                    after a link fails
  -U NAME           undefine a macro
  -I FOLDER         look for includes in FOLDER
  -MF FILE          list the files that were read, for Make or Ninja
  --help, --version

Exit status: 0 success, 1 failure, 2 bad usage or input.
)";
}

namespace {

struct Emittable {
  StringRef name;
  Product product;
  Stage stage = Stage::LLVMDialect;
};

constexpr std::array<Emittable, 8> emittables{{
    {"input", Product::Mlir, Stage::Input},
    {"ordered", Product::Mlir, Stage::Ordered},
    {"buffers", Product::Mlir, Stage::Buffers},
    {"overlapped", Product::Mlir, Stage::Overlapped},
    {"target", Product::Mlir, Stage::Target},
    {"llvm-dialect", Product::Mlir},
    {"llvm", Product::LLVM},
    {"asm", Product::Assembly},
}};

} // namespace

static Error setStage(Options &options, StringRef name) {
  const auto *found = std::ranges::find(emittables, name, &Emittable::name);
  if (found == emittables.end())
    return createStringError(
        "unknown stage '" + name + "'; the stages are " +
        join(map_range(emittables,
                       [](const Emittable &each) { return each.name; }),
             ", "));
  options.product = found->product;
  options.stage = found->stage;
  return Error::success();
}

static Error addTargets(Options &options, StringRef list) {
  for (StringRef name : split(list, ',')) {
    if (!findCpuTarget(name))
      return createStringError(describeUnknownTarget(name));
    if (!is_contained(options.targets, name))
      options.targets.push_back(name.str());
  }
  return Error::success();
}

static Error setValue(Options &options, StringRef flag, StringRef value) {
  if (flag == "--emit")
    return setStage(options, value);
  if (flag == "--target")
    return addTargets(options, value);
  if (flag == "-o")
    options.output = value;
  else if (flag == "-MF")
    options.dependencyFile = value;
  else
    options.preprocessor.flags.push_back((flag + value).str());
  return Error::success();
}

/// Takes one option or input off `arguments`.
static Error parseOne(Options &options, ArrayRef<const char *> &arguments) {
  StringRef argument = arguments.consume_front();
  for (auto [flag, product] : {std::pair{"--shared", Product::SharedLibrary},
                               {"-c", Product::Object},
                               {"-E", Product::Preprocessed},
                               {"--help", Product::Help},
                               {"-h", Product::Help},
                               {"--version", Product::Version}})
    if (argument == flag) {
      options.product = product;
      return Error::success();
    }
  for (StringRef flag : {"--emit", "--target", "-o", "-MF", "-D", "-U", "-I"}) {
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
  if (!argument.ends_with(".o") && !argument.ends_with(".mlir"))
    return createStringError(
        "'" + argument + "' is neither a source (.mlir) nor an object (.o)");
  (argument.ends_with(".o") ? options.objects : options.sources)
      .push_back(argument.str());
  return Error::success();
}

Expected<Options> parseOptions(ArrayRef<const char *> arguments) {
  Options options;
  while (!arguments.empty()) {
    if (Error error = parseOne(options, arguments))
      return error;
    if (options.product == Product::Help || options.product == Product::Version)
      return options;
  }
  bool links = options.product == Product::SharedLibrary;
  if (options.sources.empty() && options.objects.empty())
    return createStringError("no source given; see --help");
  if (!links && (options.sources.size() != 1 || !options.objects.empty()))
    return createStringError(
        "only --shared takes objects, or more than one source");
  if (options.output.empty() && (links || options.product == Product::Object))
    return createStringError("no output given; use -o FILE");
  if (is_contained(options.sources, options.output) ||
      is_contained(options.objects, options.output))
    return createStringError("the output '" + options.output +
                             "' is also an input");
  if (options.output.empty())
    options.output = "-";
  return options;
}

} // namespace mc2
