#include "runtime/compat/aclnn/Executor.h"

#include "runtime/compat/hccl/Bridge.h"

using namespace mc2::cann;
using namespace mc2::runtime;

namespace {

struct Executor {
  const char *function;
  Task task;
  std::vector<HcclComm> comms;
  Storages storages;
  /// For the next launch. Earlier ones may still be using the storages.
  std::map<const aclTensor *, std::byte *> addresses;
  bool isRepeatable = false;
  std::mutex running;
};

using Executors = Handles<aclOpExecutor, Executor>;

} // namespace

static mc2_comm *findGroup(const std::string &name) {
  HcclComm comm = nullptr;
  if (HcclCommGetHandleWithName(name.c_str(), &comm) != HCCL_SUCCESS)
    throw Failure::logged(ACLNN_ERR_PARAM_INVALID, aclGetRecentErrMsg());
  return static_cast<mc2_comm *>(comm);
}

Arguments::Arguments() : call(findGroup) {}

Tensor Arguments::take(const char *name, const aclTensor *tensor) {
  if (!tensor)
    return {};
  std::shared_ptr<Descriptor> found = Tensors::find(tensor, name);
  for (aclFormat tiled : {ACL_FORMAT_NC1HWC0, ACL_FORMAT_FRACTAL_Z,
                          ACL_FORMAT_FRACTAL_NZ, ACL_FORMAT_NDC1HWC0})
    if (found->format == tiled)
      reject("{} has the tiled format {}, which only a device has; pass it as "
             "ACL_FORMAT_ND",
             name, static_cast<int>(tiled));
  Tensor view = found->view;
  view.storage =
      storages.emplace(tensor, std::make_shared<Storage>(view.storage->address))
          .first->second;
  return view;
}

void Arguments::add(const char *name, const aclTensor *tensor) {
  call.add(name, tensor ? take(name, tensor) : Call::Value());
}

void Arguments::add(const char *name, const aclTensorList *list) {
  if (!list)
    return call.add(name, {});
  auto tensors = TensorLists::find(list, name);
  call.add(name, std::ssize(*tensors));
  for (int index = 0; const aclTensor *tensor : *tensors)
    add(fmt::format("{}[{}]", name, index++).c_str(), tensor);
}

void Arguments::add(const char *name, const aclIntArray *list) {
  call.add(name, list ? *IntArrays::find(list, name) : Call::Value());
}

void Arguments::add(const char *name, const char *text) {
  call.add(name, text ? std::string(text) : Call::Value());
}

aclnnStatus
mc2::cann::prepare(const char *function,
                   const std::function<Task(Call &)> &check,
                   uint64_t *workspaceSize, aclOpExecutor **executor,
                   const std::function<void(Arguments &)> &addArguments) {
  return guardAclnn(function, [&] {
    // Scratch memory belongs to the stream's thread.
    *needed(workspaceSize, "workspaceSize") = 0;
    *needed(executor, "executor") = nullptr;
    if (!check)
      throw Failure(ACLNN_ERR_RUNTIME_ERROR,
                    "this needs an Ascend device, and is not supported");
    Arguments arguments;
    addArguments(arguments);
    auto made = std::make_shared<Executor>(function, check(arguments.call));
    made->comms.assign(arguments.call.communicators().begin(),
                       arguments.call.communicators().end());
    made->storages = std::move(arguments.storages);
    for (const auto &[tensor, storage] : made->storages)
      made->addresses[tensor] = storage->address;
    *executor = Executors::add(made);
  });
}

aclnnStatus mc2_aclnn_launch(const char *function, aclOpExecutor *executor,
                             aclrtStream stream) {
  return guardAclnn(function, [&] {
    std::shared_ptr<Executor> found = Executors::find(executor, "the executor");
    if (std::string_view(found->function) != function)
      reject("the executor is for {}", found->function);
    if (!found->isRepeatable)
      Executors::remove(executor);
    auto work = [found, addresses = found->addresses]() -> Outcome {
      std::scoped_lock lock(found->running);
      for (auto [tensor, address] : addresses)
        found->storages.at(tensor)->address = address;
      try {
        found->task();
        return {};
      } catch (...) {
        Error error = currentError();
        return {error.status(), error.what()};
      }
    };
    if (mc2_hccl_launch(found->function, stream, found->comms, work) !=
        HCCL_SUCCESS)
      throw Failure::logged(ACLNN_ERR_RUNTIME_ERROR, aclGetRecentErrMsg());
  });
}

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor) {
  return guardAclnn(__func__, [&] {
    Executors::find(executor, "the executor")->isRepeatable = true;
  });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor) {
  return guardAclnn(__func__, [&] { Executors::remove(executor); });
}

aclnnStatus aclSetTensorAddr(aclOpExecutor *executor, size_t, aclTensor *tensor,
                             void *address) {
  return guardAclnn(__func__, [&] {
    std::shared_ptr<Executor> found = Executors::find(executor, "the executor");
    std::shared_ptr<Descriptor> own = Tensors::find(tensor, "tensor");
    if (!found->addresses.contains(tensor))
      reject("the tensor is not among the arguments of {}", found->function);
    own->view.storage->address = found->addresses[tensor] =
        static_cast<std::byte *>(address);
  });
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor *executor, size_t index,
                                  aclTensor *tensor, void *address) {
  return aclSetTensorAddr(executor, index, tensor, address);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor *executor, size_t index,
                                   aclTensor *tensor, void *address) {
  return aclSetTensorAddr(executor, index, tensor, address);
}
