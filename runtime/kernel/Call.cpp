#include "runtime/kernel/Call.h"

#include "abi/ElementTypes.h"
#include "runtime/kernel/Agreement.h"
#include "runtime/kernel/Context.h"
#include "runtime/kernel/Fingerprint.h"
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

static const Variant &chooseVariant(const Kernel &kernel,
                                    const CallOptions &options) {
  return kernel.variantFor(options.target.empty() ? processSettings().target
                                                  : options.target);
}

static const Kernel &chooseKernel(const Library &library, std::string_view op,
                                  std::span<const mc2_tensor *const> tensors) {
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
  if (!options.useDotProducts)
    return 0;
  return (hasExactBf16Dot() ? MC2_FEATURE_BF16_DOT : 0) |
         (hasInt8Dot(variant.target) ? MC2_FEATURE_INT8_DOT : 0);
}

static void callOnThisRank(const Library &library, std::string_view op,
                           Communicator *comm,
                           std::span<const mc2_tensor *const> tensors,
                           const CallOptions &options) {
  const Kernel &kernel = chooseKernel(library, op, tensors);
  if (kernel.communicates && !comm)
    reject("{} needs a communicator", op);
  const Variant &variant = chooseVariant(kernel, options);

  thread_local Arguments arguments;
  Context &context = Context::ofThisThread();
  context.requireIdle(op);
  Workspace::Scope scratch(context.workspace());
  int level = !comm                 ? deterministicLevel()
              : kernel.communicates ? comm->currentLevel()
                                    : comm->nextLevel();
  if (kernel.communicates && !kernel.isRestartable)
    comm->forbidRerun(
        kernel.worksInPlace()
            ? "the kernel overwrites an input, and so is not restartable"
            : "the kernel was compiled without -DAICORE_EXCEPTION_RESTART");
  auto bind = [&](std::span<const mc2_tensor *const> given) {
    context.workspace().popTo(0);
    return arguments.bind(kernel, variant, given, context.workspace());
  };
  auto run = [&](const mc2_buffer *buffers) {
    context.run({.op = op,
                 .entry = variant.entry,
                 .buffers = buffers,
                 .comm = comm,
                 .threads = chooseThreads(options, comm),
                 .features = chooseFeatures(variant, options),
                 .level = level,
                 .shards = arguments.claimedShards()});
  };
  const mc2_buffer *buffers = bind(tensors);
  if (!kernel.communicates || comm->size() == 1)
    return run(buffers);

  thread_local Agreement agreement;
  try {
    comm->assume(kernel.code, agreement.summarize(kernel, tensors, buffers));
    // The kernel stops at its first collective if the operands differ. By then
    // it might have overwritten an input, and could not start over.
    if (kernel.worksInPlace())
      comm->agree({.kind = Signature::Extents}, 0);
    return run(buffers);
  } catch (const OperandsDiffer &) {
    comm->assume(kernel.code, 0);
    comm->rerunWholeBody();
  }
  run(bind(agreement.reconcile(*comm, kernel, tensors, buffers)));
}

void call(const Library &library, std::string_view op, Communicator *comm,
          std::span<const mc2_tensor *const> tensors,
          const CallOptions &options) {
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

std::unique_ptr<mc2_packed> pack(const Library &library, std::string_view op,
                                 std::string_view argument,
                                 const mc2_tensor &weights,
                                 const CallOptions &options) {
  Context::ofThisThread().requireIdle(op);
  size_t index = library.find(op).parameterIndex(argument);
  const Kernel &kernel = library.find(op, typeOf(weights), index);
  const Variant &variant = chooseVariant(kernel, options);
  const Parameter &parameter = kernel.parameters[index];
  const Packer *packer = variant.packerFor(argument);
  if (!packer || !parameter.columnAxis)
    reject("{}: {} cannot be packed", op, argument);
  if (weights.packed)
    reject("{}: {} is packed already", op, argument);

  std::array<mc2_buffer, 2> buffers{toBuffer(kernel, parameter, weights), {}};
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
  auto packed = std::make_unique<mc2_packed>(mc2_packed{
      cpuDevice().allocate(std::max<int64_t>(bytes, 1), MemoryUse::Resident),
      weights, columnAxis, variant.target, packer->layout});
  packed->shape.data = nullptr;
  packed->fingerprint = fingerprintOf(parameter, buffers[0]);
  buffers[1] = {packed->memory.data(), nullptr, {bytes}, {1}};
  Context::ofThisThread().run({.op = op,
                               .entry = packer->entry,
                               .buffers = buffers.data(),
                               .comm = nullptr,
                               .threads = chooseThreads(options, nullptr),
                               .features = 0,
                               .level = invariantLevel});
  return packed;
}

} // namespace mc2::runtime
