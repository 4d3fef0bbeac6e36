// Runs an op on tensors from files, on any number of ranks.
#include "abi/ElementTypes.h"
#include "abi/Targets.h"
#include "mc2_ops.h"
#include "runtime/comm/Communicator.h"
#include "runtime/comm/startup/Launcher.h"
#include "runtime/support/Version.h"
#include "tools/common/CommandLine.h"
#include "tools/common/Scalars.h"
#include "tools/common/Scales.h"
#include "tools/common/TensorFiles.h"

#include "runtime/support/Sizes.h"

#include <climits>

using namespace mc2;
using namespace mc2::harness;
using namespace mc2::runtime;

static constexpr std::string_view usage =
    R"(usage: mc2-run OP [options] NAME=FILE...

Shards whole tensors, runs OP on them, and prints the digest of the result. Under
mpirun, torchrun or srun, it is one rank of that job.

OP     matmul, matmul_all_reduce, all_gather_matmul, matmul_reduce_scatter,
       rms_norm, softmax, attention, ... (docs/reference/operators.md), or one
       of --library
NAME   x (...xMxK), w (KxN), bias, residual, gamma, or the name in an op's source;
       for a matmul with an int8 w also scale, offset and group
FILE   a.npy, or a.npz, model.safetensors or model.safetensors.index.json with
       :tensor.name; append :T to transpose. For a scalar, such as epsilon, its value

  -n RANKS           the number of processes (default 1)
  --split K0,K1,...  each rank's part of the dimension that is sharded first
  --dtype TYPE       convert to f32, bf16 or f16, also integers (default: that of x)
  --threads N        per rank (default: MC2_NUM_THREADS, or its share of cores)
  --target TARGET    {} (default: this CPU's best)
  --repeat N         call the op N times, and print the median time; on cuda, with
                     the tensors on the card, until the card has finished
  --with RESULT      also compute an optional result, such as gathered
  --library LIB.so   take OP from a library made by ops-compile
  -o DIR             write each result as DIR/NAME.npy, such as y.npy (bf16 as f32)
  --help, --version

Exit status: 0 success, 1 failure, 2 bad usage or input.
)";

namespace {

struct Options {
  /// To be printed in place of a run.
  std::string answer;
  CallRequest request;
  std::optional<int> ranks;
  std::optional<mc2_dtype> type;
  std::map<std::string, std::string> sources;
  std::string library, outputFolder;
};

} // namespace

static Shape parseSplit(std::string_view text) {
  Shape split;
  for (std::string_view part : mc2::runtime::split(text, ','))
    split.push_back(parseInteger("a part of --split", part, 0, maxElements));
  if (std::ssize(split) > maxRanks)
    reject("--split has {} parts, but there can be at most {} ranks",
           split.size(), maxRanks);
  return split;
}

static void addPositional(Options &options, std::string_view text) {
  size_t equals = text.find('=');
  if (equals == text.npos && options.request.op.empty()) {
    options.request.op = text;
    return;
  }
  if (equals == text.npos || equals == 0 || equals + 1 == text.size())
    reject("expected NAME=FILE, but got '{}'", text);
  if (!options.sources.emplace(text.substr(0, equals), text.substr(equals + 1))
           .second)
    reject("{} is given twice", text.substr(0, equals));
}

static Options parseOptions(CommandLine line) {
  Options options;
  CallRequest &request = options.request;
  while (!line.empty() && options.answer.empty()) {
    if (line.flag("--help") || line.flag("-h"))
      options.answer = fmt::format(usage, listTargets());
    else if (line.flag("--version"))
      options.answer = fmt::format("mc2-run {}\n", releaseVersion());
    else if (auto ranks = line.option("-n"))
      options.ranks = parseInteger("-n", *ranks, 1, maxRanks);
    else if (auto split = line.option("--split"))
      request.split = parseSplit(*split);
    else if (auto threads = line.option("--threads"))
      request.options.threads =
          static_cast<int>(parseInteger("--threads", *threads, 1, maxThreads));
    else if (auto target = line.option("--target"))
      request.options.target = *target;
    else if (auto repeat = line.option("--repeat"))
      request.repeat =
          static_cast<int>(parseInteger("--repeat", *repeat, 1, INT_MAX));
    else if (auto result = line.option("--with"))
      request.optionalResults.emplace_back(*result);
    else if (auto library = line.option("--library"))
      options.library = *library;
    else if (auto folder = line.option("-o"))
      options.outputFolder = *folder;
    else if (auto type = line.option("--dtype"); !type)
      addPositional(options, line.positional());
    else if (options.type = parseFloatType(*type); !options.type)
      reject("--dtype is '{}', but must be f32, bf16, f16, e4m3 or e5m2",
             *type);
  }
  if (request.op.empty() && options.answer.empty())
    reject("no op given; see --help");
  return options;
}

/// Empty if this process is to start the ranks itself.
static std::optional<Job> findJob(const Options &options) {
  std::optional<Job> job = jobFromLauncher(readSettings());
  bool asksForRanks = options.ranks || !options.request.split.empty();
  if (job && asksForRanks && (job->size == 1 || isInSlurmShell()))
    job.reset();
  return job;
}

static int countRanks(const Options &options, const std::optional<Job> &job) {
  auto parts = static_cast<int>(options.request.split.size());
  int ranks = job ? job->size : options.ranks.value_or(std::max(parts, 1));
  if (options.ranks && options.ranks != ranks)
    reject("-n is {}, but the launcher started {} ranks", *options.ranks,
           ranks);
  if (parts != 0 && parts != ranks)
    reject("--split has {} parts, but there are {} ranks", parts, ranks);
  return ranks;
}

/// Loads the arguments in the op's types. Returns a note for each that was
/// rounded unasked.
static std::vector<std::string> loadArguments(const Library &library,
                                              Options &options) {
  const Kernel &any = library.find(options.request.op);
  if (any.parameters.empty())
    reject("{} has no tensors, and so no result to show", any.op);
  std::map<std::string, StoredTensor> stored;
  for (const auto &[name, source] : options.sources) {
    const Parameter &parameter = any.parameters[any.parameterIndex(name)];
    if (!parameter.dims.empty() || !isScalarValue(name, source, parameter.type))
      stored.emplace(name, openTensor(source));
  }
  auto first = stored.find(any.parameters.front().name);
  mc2_dtype type = any.parameters.front().type;
  // --dtype has no say in integers or in fp8 among the arguments.
  if (!isFloat(type) || isFp8(type) || isFp8(options.type.value_or(type)))
    options.request.resultType = options.type;
  if (isFloat(type) && first != stored.end() && isFloat(first->second.type))
    type = first->second.nearestType();
  const Kernel &kernel =
      options.request.resultType
          ? library.findReturning(any.op, type, *options.request.resultType)
          : library.find(any.op, options.type.value_or(type));
  size_t result = kernel.firstResult();
  if (options.type && isFp8(*options.type) &&
      (result == kernel.parameters.size() ||
       kernel.parameters[result].type != options.type))
    reject("--dtype is {}, but {} gives no such result", nameOf(*options.type),
           any.op);

  std::vector<std::string> notes;
  for (const auto &[name, source] : options.sources) {
    mc2_dtype wanted = kernel.parameters[kernel.parameterIndex(name)].type;
    if (!stored.contains(name)) {
      options.request.arguments.emplace(name,
                                        parseScalar(name, source, wanted));
      continue;
    }
    StoredTensor &tensor = stored.at(name);
    tensor.isMask = name == "mask";
    // Unasked, they could well be quantised weights that lack their scale.
    if (!options.type && isFloat(wanted) && !isFloat(tensor.type) &&
        !tensor.holdsTruthValues)
      reject("{} has the element type {}, but must hold floats, not integers; "
             "--dtype converts them",
             tensor.name, tensor.typeName());
    options.request.arguments.emplace(name, tensor.convert(wanted));
    if (!options.type && !tensor.fitsIn(wanted))
      notes.push_back(fmt::format(
          "{} is {}, and is rounded to {}; --dtype chooses the type", name,
          tensor.typeName(), nameOf(wanted)));
  }
  return notes;
}

static void run(Options options) {
  const Library &library = options.library.empty()
                               ? Library::of(mc2_ops_library)
                               : Library::open(options.library);
  std::optional<Job> job = findJob(options);
  options.request.ranks = countRanks(options, job);
  // Join first: if this rank's input is bad, the others then see it leave.
  std::optional<Communicator> comm;
  if (job)
    comm.emplace(*job);

  std::string &op = options.request.op;
  std::string quantized = std::string(quantizedPrefix) + op;
  if (options.sources.contains("scale") &&
      std::ranges::count(library.ops(), quantized) != 0)
    op = quantized;
  std::vector<std::string> notes = loadArguments(library, options);
  if (op.starts_with(quantizedPrefix))
    fitScalesToWeights(options.request);
  ShardedCall call(library, options.request);
  comm ? call.runRank(*comm) : call.run();
  if (comm && comm->rank() != 0)
    return;

  if (!options.outputFolder.empty())
    saveTensors(options.outputFolder, call.results());
  for (const std::string &note : notes)
    fmt::print(stderr, "mc2-run: note: {}\n", note);
  for (const auto &[name, tensor] : call.results())
    fmt::print("{}: {} {}, digest {}\n", name, describeShape(tensor.shape()),
               nameOf(tensor.type()), digest(tensor));
  if (options.request.repeat > 1)
    fmt::print("median of {} calls: {:.3f} ms\n", options.request.repeat,
               call.seconds() * 1e3);
}

int main(int argc, char **argv) {
  return runTool("mc2-run", [&] {
    Options options = parseOptions({argc, argv});
    options.answer.empty() ? run(std::move(options))
                           : fmt::print("{}", options.answer);
  });
}
