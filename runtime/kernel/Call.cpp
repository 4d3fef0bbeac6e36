#include "runtime/kernel/Call.h"

#include "abi/ElementTypes.h"
#include "runtime/kernel/Agreement.h"
#include "runtime/kernel/Context.h"
#include "runtime/kernel/CpuExecutor.h"
#include "runtime/kernel/Fingerprint.h"
#include "runtime/kernel/cuda/CudaExecutor.h"
#include "runtime/support/Sizes.h"
#include "runtime/threads/Cpu.h"
#include "runtime/threads/CpuQuota.h"

namespace mc2::runtime {

static int chooseThreads(const CallOptions &options, const Communicator *comm) {
  if (options.threads < 0 || options.threads > maxThreads)
    reject("a call takes 1 to {} threads, not {}", maxThreads, options.threads);
  if (options.threads != 0)
    return options.threads;
  if (std::optional<int> configured = processSettings().threads)
    return *configured;
  if (comm)
    return comm->coreShare();
  // The owner of a pool knows best how large it should be, but PyTorch, for
  // one, ignores the quota.
  if (Context::ofThisThread().borrowsThreads()) {
    thread_local const int64_t quota = readCpuQuota().cores;
    return quota != 0 && quota < maxThreads ? static_cast<int>(quota)
                                            : maxThreads;
  }
  thread_local const int cores = usableCores();
  return cores;
}

static const Variant &chooseVariant(const Kernel &kernel, Tensors tensors,
                                    const CallOptions &options) {
  for (const mc2_tensor *tensor : tensors)
    if (tensor && isOnCard(*tensor))
      return kernel.variantFor(cudaTarget);
  return kernel.variantFor(options.target.empty() ? processSettings().target
                                                  : options.target);
}

static const Kernel &chooseKernel(const Library &library, std::string_view op,
                                  Tensors tensors) {
  const Kernel &any = library.find(op);
  if (tensors.empty() || !tensors.front())
    return any;
  size_t result = any.firstResult();
  if (result >= tensors.size() || !tensors[result])
    return library.find(op, typeOf(*tensors.front()));
  return library.findReturning(op, typeOf(*tensors.front()),
                               typeOf(*tensors[result]));
}

static int64_t chooseFeatures(const Variant &variant,
                              const CallOptions &options) {
  if (!options.useDotProducts || variant.target == cudaTarget)
    return 0;
  return (hasExactBf16Dot() ? MC2_FEATURE_BF16_DOT : 0) |
         (hasInt8Dot(variant.target) ? MC2_FEATURE_INT8_DOT : 0);
}

/// Calls `body(executor, the threads of the host, its card if any)`. `comm` may
/// be null.
template <typename Body>
static void execute(const Kernel &kernel, const Variant &variant,
                    std::span<const Parameter> parameters, Tensors tensors,
                    Communicator *comm, const CallOptions &options, Body body) {
  Context &context = Context::ofThisThread();
  context.requireIdle(kernel.op);
  if (variant.target != cudaTarget) {
    CpuExecutor executor(context.workspace(), comm);
    return body(executor, chooseThreads(options, comm), std::nullopt);
  }
  cuda::Card &card =
      cuda::chooseCard(kernel.op, parameters, tensors, comm, options.localRank);
  cuda::CudaExecutor executor(card, kernel.communicates ? comm : nullptr);
  body(executor, 1, card.ordinal());
}

/// `invocation` lacks only what the tensors give.
static void runKernel(const Kernel &kernel, const Variant &variant,
                      Tensors tensors, Context::Invocation invocation) {
  thread_local Arguments arguments;
  Executor &executor = *invocation.executor;
  Communicator *comm = invocation.comm;
  auto bind = [&] {
    executor.reset();
    return arguments.bind(kernel, variant, tensors, executor);
  };
  auto run = [&](const mc2_buffer *buffers) {
    invocation.buffers = executor.place(kernel.parameters, tensors, buffers);
    invocation.shards = arguments.claimedShards();
    Context::ofThisThread().run(invocation);
    executor.collect();
  };
  const mc2_buffer *buffers = bind();
  if (!kernel.communicates || comm->size() == 1)
    return run(buffers);

  thread_local Agreement agreement;
  try {
    comm->assume(kernel.code,
                 agreement.summarize(kernel, tensors, buffers, executor));
    // The kernel stops at its first collective if the operands differ. By then
    // it might have overwritten an input, and could not start over.
    if (kernel.worksInPlace())
      comm->agree({.kind = Signature::Extents}, 0);
    return run(buffers);
  } catch (const OperandsDiffer &) {
    comm->assume(kernel.code, 0);
    comm->rerunWholeBody();
  }
  tensors = agreement.reconcile(*comm, kernel, tensors, buffers, executor);
  run(bind());
}

static void callOnThisRank(const Library &library, std::string_view op,
                           Communicator *comm, Tensors tensors,
                           const CallOptions &options) {
  const Kernel &kernel = chooseKernel(library, op, tensors);
  if (kernel.communicates && !comm)
    reject("{} needs a communicator", op);
  const Variant &variant = chooseVariant(kernel, tensors, options);

  int level = !comm                 ? deterministicLevel()
              : kernel.communicates ? comm->currentLevel()
                                    : comm->nextLevel();
  if (kernel.communicates && !kernel.isRestartable)
    comm->forbidRerun(
        kernel.worksInPlace()
            ? "the kernel overwrites an input, and so is not restartable"
            : "the kernel was compiled without -DAICORE_EXCEPTION_RESTART");
  execute(kernel, variant, kernel.parameters, tensors, comm, options,
          [&](Executor &executor, int threads, std::optional<int>) {
            runKernel(kernel, variant, tensors,
                      {.op = op,
                       .entry = variant.entry,
                       .executor = &executor,
                       .comm = comm,
                       .threads = threads,
                       .features = chooseFeatures(variant, options),
                       .level = level,
                       .communicates = kernel.communicates});
          });
}

void call(const Library &library, std::string_view op, Communicator *comm,
          Tensors tensors, const CallOptions &options) {
  if (comm)
    comm->requireOwn();
  auto body = [&] { callOnThisRank(library, op, comm, tensors, options); };
  // Peers cannot tell that a call is wrong, unknown ops included: they must be
  // told, or they would wait.
  if (comm && !library.isLocal(op))
    return comm->call(op, body);
  Trace *trace = comm ? comm->trace() : nullptr;
  if (trace)
    trace->beginCall();
  body();
  if (trace)
    trace->endCall(op, "no collective");
}

void checkCall(const Library &library, std::string_view op, Tensors tensors) {
  const Kernel &kernel = chooseKernel(library, op, tensors);
  Arguments().bindGiven(kernel, chooseVariant(kernel, tensors, {}), tensors);
}

std::unique_ptr<mc2_packed> pack(const Library &library, std::string_view op,
                                 std::string_view argument,
                                 const mc2_tensor &weights,
                                 const CallOptions &options) {
  size_t index = library.find(op).parameterIndex(argument);
  const Kernel &kernel = library.find(op, typeOf(weights), index);
  const mc2_tensor *given = &weights;
  Tensors tensors(&given, 1);
  const Variant &variant = chooseVariant(kernel, tensors, options);
  const Parameter &parameter = kernel.parameters[index];
  const Packer *packer = variant.packerFor(argument);
  if (!packer || !parameter.columnAxis)
    reject("{}: {} cannot be packed", op, argument);
  if (weights.packed)
    reject("{}: {} is packed already", op, argument);

  mc2_buffer source = toBuffer(kernel, parameter, weights);
  Shapes shapes;
  shapes.reset(kernel);
  shapes.bind(parameter, {weights.sizes, parameter.dims.size()});

  int columnAxis = *parameter.columnAxis;
  auto [panelColumns, rowGroup] = packer->layout;
  int64_t panelBytes =
      MC2_PANEL_HEADER_BYTES + roundUp(termsOf(weights, columnAxis), rowGroup) *
                                   panelColumns * bytesOf(weights.dtype);
  int64_t matrices = weights.dims == 3 ? weights.sizes[0] : 1;
  int64_t bytes =
      matrices * ceilDiv(weights.sizes[columnAxis], panelColumns) * panelBytes;
  auto packed = std::make_unique<mc2_packed>(
      mc2_packed{{}, weights, columnAxis, variant.target, packer->layout});
  packed->shape.data = nullptr;
  auto fill = [&](Executor &executor, int threads, std::optional<int> card) {
    packed->card = card;
    packed->memory = executor.device().allocate(std::max<int64_t>(bytes, 1),
                                                MemoryUse::Resident);
    packed->fingerprint =
        fingerprintOf(parameter, source, executor.gatherFrom(weights));
    std::array<mc2_buffer, 2> buffers{
        *executor.place({&parameter, 1}, tensors, &source),
        {packed->memory.data(), nullptr, {bytes}, {1}}};
    Context::ofThisThread().run({.op = op,
                                 .entry = packer->entry,
                                 .buffers = buffers.data(),
                                 .executor = &executor,
                                 .threads = threads,
                                 .level = invariantLevel});
    // Any thread and any stream may use them next.
    executor.drain();
  };
  execute(kernel, variant, {&parameter, 1}, tensors, nullptr, options, fill);
  return packed;
}

} // namespace mc2::runtime
