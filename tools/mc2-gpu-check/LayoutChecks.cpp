#include "abi/ElementTypes.h"
#include "tools/mc2-gpu-check/LocalCall.h"
#include "tools/mc2-gpu-check/Tensors.h"

namespace mc2::checks {

using namespace runtime;

static LocalCall operandsOf(const Kernel &kernel, Sizes sizes,
                            bool transposes) {
  auto [rows, depth, columns] = sizes;
  LocalCall operands{{}, {{"y", {rows, columns}}}, transposes};
  auto add = [&](const char *name, const harness::Shape &shape) {
    size_t index = kernel.parameterIndex(name);
    operands.arguments.emplace(
        name, randomTensor(index + 1, kernel.parameters[index].type, shape));
  };
  add("x", {rows, depth});
  add("w", {depth, columns});
  if (kernel.op == "weight_quant_matmul")
    add("scale", {1, columns});
  else if (kernel.op == "int8_matmul")
    add("scale", {columns});
  return operands;
}

std::vector<Check> listLayoutChecks(const Library &library,
                                    std::span<const Sizes> sizes) {
  std::vector<Check> checks;
  for (std::string_view op :
       {"matmul", "tensor_core_matmul", "weight_quant_matmul", "int8_matmul"})
    for (mc2_dtype type : kernelFloats) {
      if (op == "tensor_core_matmul" && type == MC2_F32)
        continue;
      const Kernel &kernel =
          library.findReturning(op, op == "int8_matmul" ? MC2_I8 : type, type);
      for (Sizes each : sizes)
        for (bool transposes : {false, true})
          checks.push_back(
              {"unpacked weights",
               fmt::format("{} {} {}", op, each.describe(),
                           transposes ? "NxK" : "KxN"),
               "G", type, [=, &library, &kernel](const Rank &rank) {
                 compareLocally(library, kernel,
                                operandsOf(kernel, each, transposes), rank);
               }});
    }
  return checks;
}

} // namespace mc2::checks
