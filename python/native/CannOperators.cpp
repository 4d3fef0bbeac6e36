#include "python/native/CannOperators.h"

#include "python/native/Communicator.h"
#include "runtime/compat/operators/Operators.h"

#include <deque>
#include <map>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace mc2::python {

using namespace cann;

namespace {

/// Keeps what the arguments of a call point to.
class Loans {
public:
  Call::Value take(const std::string &name, nb::handle given);
  void chooseThreads() const {
    if (!arrays.empty())
      arrays.front().chooseThreads();
  }

private:
  Tensor takeTensor(const std::string &name, nb::handle given);

  std::deque<Array> arrays;
  std::vector<std::shared_ptr<mc2_comm>> comms;
};

} // namespace

Tensor Loans::takeTensor(const std::string &name, nb::handle given) {
  const Array &array = arrays.emplace_back(given, name);
  if (array.device != onHost)
    runtime::reject("{} is on a CUDA device, but mc2.npu is only for the CPU",
                    name);
  Tensor tensor =
      Tensor::describing(toAclType(array.type, array.isBool),
                         {array.shape().begin(), array.shape().end()});
  std::copy_n(array.strides.begin(), tensor.dims(), tensor.strides.begin());
  tensor.storage->address = static_cast<std::byte *>(array.data);
  return tensor;
}

Call::Value Loans::take(const std::string &name, nb::handle given) {
  if (given.is_none())
    return {};
  if (nb::isinstance<Communicator>(given))
    return comms.emplace_back(nb::cast<const Communicator &>(given).use())
        .get();
  if (nb::isinstance<nb::str>(given))
    return nb::cast<std::string>(given);
  if (PyFloat_Check(given.ptr()))
    return nb::cast<double>(given);
  if (int64_t number = 0;
      PyLong_Check(given.ptr()) && nb::try_cast(nb::int_(given), number))
    return number;
  if (Shape list; nb::isinstance<nb::list>(given) && nb::try_cast(given, list))
    return list;
  // A pair is the bytes of a tensor, and their aclDataType.
  if (!nb::isinstance<nb::tuple>(given))
    return takeTensor(name, given);
  Tensor tensor = takeTensor(name, given[0]);
  tensor.type = static_cast<aclDataType>(nb::cast<int>(given[1]));
  return tensor;
}

static void runOperator(const std::string &name, const nb::dict &arguments) {
  static const std::map<std::string_view, Operator> operators{
      {"matmul", matmul},
      {"matmul_all_reduce", matmulAllReduce},
      {"matmul_reduce_scatter", matmulReduceScatter},
      {"all_gather_matmul", allGatherMatmul},
      {"matmul_all_to_all", matmulAllToAll},
      {"all_to_all_matmul", allToAllMatmul},
      {"all_to_all_v_grouped_matmul", allToAllVGroupedMatmul},
      {"grouped_matmul_all_to_all_v", groupedMatmulAllToAllV},
      {"dispatch", moeDistributeDispatch},
      {"combine", moeDistributeCombine},
      {"combine_add_rms_norm", moeDistributeCombineAddRmsNorm},
      {"update_expert", moeUpdateExpert},
      {"barrier", distributeBarrier}};
  Loans loans;
  Call call;
  for (auto [key, value] : arguments)
    call.add(textOf(key), loans.take(textOf(key), value));
  try {
    Task task = operators.at(name)(call);
    loans.chooseThreads();
    SignalChecks checks;
    nb::gil_scoped_release release;
    task();
  } catch (const WrongElements &error) {
    throw WrongType("{}", error.what());
  } catch (const runtime::Error &) {
    // What a signal handler has raised comes first.
    check(MC2_OK);
    throw;
  }
}

void bindCannOperators(nb::module_ &module) {
  module.def("run_cann_operator", runOperator);
}

} // namespace mc2::python
