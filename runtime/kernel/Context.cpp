#include "runtime/kernel/Context.h"

#include "runtime/support/Process.h"
#include "runtime/support/Sizes.h"
#include "runtime/threads/FloatMode.h"

#include <algorithm>
#include <bit>

namespace mc2::runtime {

/// A method as a C function. An exception becomes the null result on which the
/// kernel returns, and is thrown again once it has.
template <typename Result, typename... Args, Result (Context::*Method)(Args...)>
struct Context::Callback<Method> {
  static Result function(mc2_context *base, Args... args) noexcept {
    auto *context = static_cast<Context *>(base);
    try {
      if constexpr (std::is_pointer_v<Result>)
        if (context->failure)
          return nullptr;
      return (context->*Method)(args...);
    } catch (...) {
      std::scoped_lock lock(context->failing);
      if (!context->failure)
        context->failure = std::current_exception();
      return Result();
    }
  }
};

Context::Context()
    : mc2_context{.threads = 1,
                  .features = 0,
                  .allocate = Callback<&Context::onAllocate>::function,
                  .deallocate = Callback<&Context::onDeallocate>::function,
                  .parallel = Callback<&Context::onParallel>::function,
                  .plan = Callback<&Context::onPlan>::function,
                  .total_size = Callback<&Context::onTotalSize>::function,
                  .share_size = Callback<&Context::onShareSize>::function,
                  .schedule = Callback<&Context::onSchedule>::function,
                  .tile = Callback<&Context::onTile>::function,
                  .acquire = Callback<&Context::onAcquire>::function,
                  .publish = Callback<&Context::onPublish>::function,
                  .wait = Callback<&Context::onWait>::function,
                  .release = Callback<&Context::onRelease>::function,
                  .end_attempt = Callback<&Context::onEndAttempt>::function,
                  .reject = Callback<&Context::onReject>::function,
                  .exchange = Callback<&Context::onExchange>::function,
                  .due = Callback<&Context::onDue>::function,
                  .advance = Callback<&Context::onAdvance>::function,
                  .launch = Callback<&Context::onLaunch>::function,
                  .upload = Callback<&Context::onUpload>::function,
                  .download = Callback<&Context::onDownload>::function,
                  .tensor_map = Callback<&Context::onTensorMap>::function} {}

Context &Context::ofThisThread() {
  thread_local Context context;
  return context;
}

/// A forked child has none of the helper threads, and so cannot even join them.
void Context::forgetPoolAfterFork() {
  if (std::exchange(poolGeneration, forkGeneration()) != forkGeneration())
    std::ignore = pool.release();
}

void Context::requireIdle(std::string_view op) const {
  if (isRunning)
    runtime::reject("{} was called while this thread was inside {}", op,
                    current.op);
}

void Context::holdThreads(const std::function<void()> &body) {
  if (!borrowed.run || borrowed.count == 1 || held)
    return body();
  ThreadPool::borrow(borrowed, [&](ThreadPool &guests) {
    held = &guests;
    body();
    held = nullptr;
  });
}

void Context::run(const Invocation &invocation) {
  current = invocation;
  callsScratch = &invocation.executor->workspace();
  callersBlocks = callsScratch->depth();
  if (borrowed.run)
    current.threads = std::min(invocation.threads, borrowed.count);
  int multiprocessors = invocation.executor->multiprocessors();
  threads = multiprocessors != 0 ? multiprocessors : current.threads;
  features = invocation.features;
  forgetPoolAfterFork();
  if (current.threads > 1 && !borrowed.run &&
      (!pool || pool->size() < current.threads))
    pool = std::make_unique<ThreadPool>(current.threads);
  {
    ContractFloatMode mode;
    isRunning = true;
    invocation.entry(this, invocation.buffers);
    if (invocation.communicates)
      endTransport();
    isRunning = false;
  }
  if (failure)
    std::rethrow_exception(std::exchange(failure, nullptr));
}

void Context::onParallel(int64_t tasks, int64_t cost, mc2_task task,
                         void *closure) {
  Trace::Scope traced(current.comm ? current.comm->trace() : nullptr,
                      Trace::Phase::Compute);
  // Less work than this is done before a helper could take its share.
  constexpr int64_t costPerThread = 8192;
  int64_t useful =
      std::min({int64_t{current.threads}, tasks, tasks * cost / costPerThread});
  if (useful <= 1) {
    for (int64_t index = 0; index < tasks; ++index)
      task(closure, index, 0);
  } else if (held) {
    held->run(static_cast<int>(useful), tasks, task, closure);
  } else if (borrowed.run) {
    borrowersTasks.assign(static_cast<int>(useful), tasks, task, closure);
    borrowersTasks.runOn(borrowed);
  } else {
    pool->run(static_cast<int>(useful), tasks, task, closure);
  }
}

const mc2_plan *Context::onPlan(int64_t leaf, int64_t terms) {
  if (leaf == MC2_TENSOR_CORE_ORDER || current.level == invariantLevel)
    planWhole(leaf, terms, wholePlan);
  else
    planChain(terms, wholePlan);
  wholePlanView = wholePlan.view();
  return &wholePlanView;
}

const mc2_launch *Context::onLaunch(const mc2_launch *given) {
  if (const mc2_rejection *rejection = current.executor->launch(*given)) {
    const auto &[first, second, third, fourth] = rejection->values;
    onReject(rejection->message, first, second, third, fourth);
  }
  return given;
}

Transport &Context::flushedTransport() {
  Transport &transport = current.executor->transport();
  transport.flush();
  return transport;
}

void Context::endTransport() {
  try {
    if (!failure)
      current.executor->transport().finish();
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure)
    current.executor->transport().abandon();
}

const int64_t *Context::onTotalSize(int64_t size) {
  flushedTransport();
  return &current.comm->agree({.kind = Signature::Extents}, size).back();
}

int64_t Context::onShareSize(int64_t size) {
  return evenShare(size, current.comm->size(), current.comm->rank());
}

const mc2_schedule *Context::onSchedule(const mc2_collective *collective) {
  const mc2_schedule &schedule =
      tiles.begin(*current.comm, flushedTransport(), *collective);
  if (collective->kind == MC2_ALL_GATHER)
    return &schedule;
  Shard actual = tiles.shard();
  auto claim = std::ranges::find(current.shards, actual.terms, &Shard::terms);
  if (claim != current.shards.end() &&
      std::ranges::count(current.shards, actual) == 0)
    runtime::reject("{}: the weights were packed for offset {} of {}, but the "
                    "ranks' shards put them at offset {} of {}",
                    current.op, claim->offset, claim->total, actual.offset,
                    actual.total);
  return &schedule;
}

int64_t Context::onEndAttempt() {
  callsScratch->popTo(callersBlocks);
  if (current.communicates)
    endTransport();
  return current.comm->endAttempt(std::exchange(failure, nullptr)) ? 1 : 0;
}

void Context::onReject(const char *message, int64_t first, int64_t second,
                       int64_t third, int64_t fourth) {
  std::array values{first, second, third, fourth};
  size_t used = 0;
  std::string text;
  for (const char *at = message; *at; ++at) {
    char kind = *at == '%' ? at[1] : '\0';
    if (kind == '%') {
      text += *++at;
    } else if ((kind == 'd' || kind == 'g') && used < values.size()) {
      int64_t value = values[used++];
      text +=
          *++at == 'd'
              ? std::to_string(value)
              : fmt::format("{}",
                            std::bit_cast<float>(static_cast<uint32_t>(value)));
    } else {
      text += *at;
    }
  }
  runtime::reject("{}: {}", current.op, text);
}

} // namespace mc2::runtime
