#include "harness/ShardedCall.h"

#include "harness/RankProcesses.h"
#include "runtime/collectives/Collectives.h"
#include "runtime/support/DType.h"
#include "runtime/support/Sizes.h"

#include <algorithm>
#include <cstring>

namespace mc2::harness {

using namespace runtime;

static const Kernel &findKernel(const Library &library,
                                const CallRequest &request) {
  const Kernel &any = library.find(request.op);
  auto first = request.arguments.find(any.parameters.front().name);
  if (first == request.arguments.end())
    return any;
  mc2_dtype type = first->second.type();
  return request.resultType
             ? library.findReturning(request.op, type, *request.resultType)
             : library.find(request.op, type);
}

ShardedCall::ShardedCall(const Library &library, CallRequest request)
    : library(library), request(std::move(request)),
      kernel(findKernel(library, this->request)), sharding(bindArguments()) {
  kernel.variantFor(this->request.options.target);
  allocateResults();
}

void ShardedCall::mergeLeadingDimensions(const Parameter &parameter,
                                         Tensor &tensor) {
  const Shape &shape = tensor.shape();
  if (parameter.dims.size() != 2 || parameter.columnAxis || shape.size() <= 2)
    return;
  Shape own(shape.begin(), shape.end() - 1);
  if (leading.empty()) {
    leading = own;
    leadingOwner = parameter.name;
  } else if (own != leading) {
    reject("{}: the leading dimensions of {} are {}, but those of {} are {}",
           kernel.op, parameter.name, describeShape(own), leadingOwner,
           describeShape(leading));
  }
  tensor = tensor.reshaped({elementCount(own), shape.back()});
}

Sharding ShardedCall::bindArguments() {
  for (const auto &[name, tensor] : request.arguments)
    if (kernel.parameters[kernel.parameterIndex(name)].isResult)
      reject("{}: {} is a result, not an argument", kernel.op, name);
  for (const std::string &name : request.optionalResults)
    if (!kernel.parameters[kernel.parameterIndex(name)].isResult)
      reject("{}: {} is an argument, not a result", kernel.op, name);

  auto isCounted = [&](const Dimension &dimension) {
    return dimension.sumOf && !kernel.parameters[*dimension.sumOf].dims.empty();
  };
  if (kernel.communicates && std::ranges::any_of(kernel.dimensions, isCounted))
    reject("{} takes counts of each rank's own rows, which cannot be cut from "
           "whole tensors; call it from C or Python",
           kernel.op);

  // A fixed size is that of one rank's part.
  Kernel whole = kernel;
  for (const Parameter &parameter : kernel.parameters)
    if (parameter.shardAxis && !parameter.isResult)
      if (int dimension = parameter.dims[*parameter.shardAxis];
          auto size = kernel.dimensions[dimension].size)
        whole.dimensions[dimension].size = *size * request.ranks;

  Shapes shapes;
  shapes.reset(whole);
  for (const Parameter &parameter : kernel.parameters) {
    auto given = request.arguments.find(parameter.name);
    if (given == request.arguments.end()) {
      if (!parameter.isResult && !parameter.isOptional)
        reject("{0} needs {1}; add {1}=FILE", kernel.op, parameter.name);
      continue;
    }
    mergeLeadingDimensions(parameter, given->second);
    shapes.bind(parameter, given->second.shape());
  }
  return {kernel, shapes, request.ranks, request.split};
}

bool ShardedCall::isWanted(const Parameter &parameter) const {
  return parameter.isResult &&
         (!parameter.isOptional ||
          std::ranges::count(request.optionalResults, parameter.name) != 0);
}

void ShardedCall::allocateResults() {
  for (const Parameter &parameter : kernel.parameters) {
    if (!isWanted(parameter))
      continue;
    Shape shape = sharding.wholeShape(parameter);
    if (!leading.empty() && (shape.size() == 1 || shape.size() == 2) &&
        shape.front() == elementCount(leading)) {
      shape.erase(shape.begin());
      shape.insert(shape.begin(), leading.begin(), leading.end());
    }
    wholeResults.push_back(
        {parameter.name,
         Tensor(parameter.type, shape, Tensor::Memory::SharedWithChildren)});
  }
}

/// Where the rank's rows of the weights lie among the rows that scales cover.
Tensor ShardedCall::firstRowOf(int rank) const {
  auto given = request.arguments.find("first_row");
  int64_t row =
      given == request.arguments.end() ? 0 : given->second.getInteger(0);
  for (const Parameter &weights : kernel.parameters)
    if (weights.name == "w" && weights.shardAxis == 0 && 0 <= row &&
        row <= maxElements)
      row += sharding.offsetOf(weights.dims[0], rank);
  Tensor scalar(MC2_I64, {});
  scalar.setInteger(0, row);
  return scalar;
}

std::optional<Tensor> ShardedCall::localTensor(const Parameter &parameter,
                                               int rank) const {
  if (isWanted(parameter))
    return Tensor(parameter.type, sharding.localShape(parameter, rank));
  if (parameter.name == "first_row" && parameter.dims.empty() &&
      parameter.type == MC2_I64)
    return firstRowOf(rank);
  auto given = request.arguments.find(parameter.name);
  if (given == request.arguments.end())
    return std::nullopt;
  if (!parameter.shardAxis || request.ranks == 1)
    return given->second;
  int axis = *parameter.shardAxis;
  return given->second.slice(axis,
                             sharding.offsetOf(parameter.dims[axis], rank),
                             sharding.localShape(parameter, rank)[axis]);
}

void ShardedCall::collect(Communicator &comm, const Parameter &parameter,
                          const Tensor &local, Tensor whole) const {
  if (!parameter.shardAxis) {
    if (comm.rank() == 0)
      std::copy_n(local.data(), local.bytes(), whole.data());
    return;
  }
  int axis = *parameter.shardAxis;
  whole = whole.reshaped(sharding.wholeShape(parameter));
  auto parts = gatherBytes(
      comm, {local.data(), static_cast<size_t>(local.bytes())}, /*root=*/0);
  for (int rank = 0; rank < std::ssize(parts); ++rank) {
    Shape shape = sharding.localShape(parameter, rank);
    if (std::ssize(parts[rank]) !=
        elementCount(shape) * bytesOf(parameter.type))
      reject("rank {} was given other tensors than rank 0: its part of {} has "
             "{} bytes, but should be {} {}",
             rank, parameter.name, parts[rank].size(), describeShape(shape),
             nameOf(parameter.type));
    whole.setSlice(axis, sharding.offsetOf(parameter.dims[axis], rank),
                   shape[axis], parts[rank].data());
  }
}

void ShardedCall::runRank(Communicator &comm) {
  size_t count = kernel.parameters.size();
  std::vector<std::optional<Tensor>> locals(count);
  std::vector<std::unique_ptr<mc2_packed>> packed;
  std::vector<mc2_tensor> views(count);
  std::vector<const mc2_tensor *> tensors(count);
  for (size_t index = 0; index < count; ++index) {
    const Parameter &parameter = kernel.parameters[index];
    std::optional<Tensor> &local = locals[index] =
        localTensor(parameter, comm.rank());
    if (!local)
      continue;
    views[index] = local->view();
    tensors[index] = &views[index];
    if (parameter.columnAxis) {
      packed.push_back(pack(library, kernel.op, parameter.name, views[index],
                            request.options));
      views[index].packed = packed.back().get();
    }
  }

  std::vector<double> times;
  for (int turn = 0; turn < request.repeat; ++turn) {
    for (size_t index = 0; index < count; ++index)
      if (std::optional<int> input = kernel.parameters[index].overwrites) {
        std::copy_n(static_cast<const std::byte *>(views[*input].data),
                    elementCount({views[index].sizes,
                                  views[index].sizes + views[index].dims}) *
                        bytesOf(views[index].dtype),
                    static_cast<std::byte *>(views[index].data));
        tensors[*input] = tensors[index];
      }
    Clock::time_point start = Clock::now();
    call(library, kernel.op, &comm, tensors, request.options);
    times.push_back(
        std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  if (comm.rank() == 0)
    timing.set(0, times[times.size() / 2]);

  auto whole = wholeResults.begin();
  for (size_t index = 0; index < count; ++index)
    if (const std::optional<Tensor> &local = locals[index];
        local && kernel.parameters[index].isResult)
      collect(comm, kernel.parameters[index], *local, (whole++)->tensor);
}

void ShardedCall::run() {
  runInProcesses(request.ranks, [this](Communicator &comm) { runRank(comm); });
}

} // namespace mc2::harness
