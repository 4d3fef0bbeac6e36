// The first phase for an op of any kernel library.
#include "runtime/compat/aclnn/Executor.h"
#include "runtime/compat/operators/Kernels.h"

#include <utility>

using namespace mc2::cann;
using namespace mc2::runtime;

namespace {

struct Parameter {
  Tensor tensor;
  /// See mc2_aclnn_argument.
  int32_t memory;
};

} // namespace

static Tensor toTensor(Arguments &arguments, const mc2_aclnn_argument &given) {
  if (given.type == ACL_FLOAT)
    return Tensor::scalar(static_cast<float>(given.real));
  if (given.type == ACL_DT_UNDEFINED)
    return arguments.take(given.name, given.optional
                                          ? given.tensor
                                          : needed(given.tensor, given.name));
  Tensor scalar = Tensor::of({&given.whole, 1}, given.type).reshape({});
  if (scalar.integers().front() != given.whole)
    reject("{} is {}, which is no {}", given.name, given.whole,
           nameOf(given.type));
  return scalar;
}

/// `place` gives each tensor its memory, and the op gets dense views of that.
template <typename Place, typename Run>
static void withViews(const std::vector<Parameter> &parameters, Place place,
                      Run run) {
  std::vector<Tensor> tensors(parameters.size());
  std::vector<mc2_tensor> views(parameters.size());
  std::vector<const mc2_tensor *> pointers(parameters.size());
  for (size_t index = 0; index < parameters.size(); ++index) {
    const auto &[tensor, memory] = parameters[index];
    if (!tensor)
      continue;
    bool overwrites = memory >= 0 && std::cmp_not_equal(memory, index);
    tensors[index] =
        overwrites ? tensors.at(memory) : place(parameters[index], index);
    pointers[index] = &(views[index] = tensors[index].view());
  }
  run(tensors, pointers.data(), static_cast<int32_t>(pointers.size()));
}

static void checkTensors(const mc2_library *library, const char *op,
                         const std::vector<Parameter> &parameters) {
  // The addresses may still change, and the check follows none.
  auto apart = [](const Parameter &parameter, size_t index) {
    Tensor tensor =
        Tensor::describing(parameter.tensor.type, parameter.tensor.sizes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    tensor.storage->address = reinterpret_cast<std::byte *>((index + 1) << 44);
    return tensor;
  };
  withViews(parameters, apart, [&](auto &, auto views, int32_t count) {
    check(mc2_check_call(library, op, views, count));
  });
}

static void runOp(const mc2_library *library, const char *op, mc2_comm *comm,
                  const std::vector<Parameter> &parameters) {
  auto place = [](const Parameter &parameter, size_t) {
    const Tensor &tensor = parameter.tensor;
    return parameter.memory < 0 ? tensor.dense()
                                : Tensor::empty(tensor.type, tensor.sizes);
  };
  withViews(parameters, place, [&](auto &tensors, auto views, int32_t count) {
    check(mc2_call(library, op, comm, views, count));
    for (int32_t index = 0; index < count; ++index)
      if (parameters[index].memory >= 0)
        parameters[index].tensor.assign(tensors[index]);
  });
}

aclnnStatus mc2_aclnn_prepare(const char *function, const mc2_library *library,
                              const char *op, bool communicates,
                              const char *group,
                              const mc2_aclnn_argument *arguments,
                              int32_t count, uint64_t *workspaceSize,
                              aclOpExecutor **executor) {
  std::vector<Parameter> parameters;
  auto takeArguments = [&](Arguments &taken) {
    taken.add("group", group);
    for (const mc2_aclnn_argument &given : std::span(arguments, count))
      parameters.push_back({toTensor(taken, given), given.memory});
  };
  auto checkCall = [&](Call &call) -> Task {
    mc2_comm *comm = communicates ? call.group("group").comm : nullptr;
    checkTensors(library, op, parameters);
    return [=] { runOp(library, op, comm, parameters); };
  };
  return prepare(function, checkCall, workspaceSize, executor, takeArguments);
}
