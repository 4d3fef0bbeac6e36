#include "runtime/compat/operators/Kernels.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <dlfcn.h>
#include <filesystem>

namespace mc2::cann {

void check(mc2_status status) {
  if (status != MC2_OK)
    throw runtime::Error(status, mc2_last_error());
}

/// They lie beside the runtime. Programs that call only their own ops never
/// load them, and need not ship them.
static const mc2_library *openBundledOps() {
  Dl_info runtime{};
  dladdr(mc2_version(), &runtime);
  const mc2_library *library = nullptr;
  check(mc2_library_open(std::filesystem::path(runtime.dli_fname)
                             .replace_filename("libmc2_ops.so")
                             .c_str(),
                         &library));
  return library;
}

void runKernel(const std::string &op, mc2_comm *comm,
               std::vector<Tensor> tensors) {
  static const mc2_library *const library = openBundledOps();
  std::vector<mc2_tensor> views(tensors.size());
  std::vector<const mc2_tensor *> pointers(tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index) {
    Tensor &tensor = tensors[index];
    if (!tensor)
      continue;
    // To the runtime, strides of 0 would mean dense.
    if (index != 1 || op.find("matmul") == op.npos ||
        std::ranges::count(tensor.strides, 0) != 0)
      tensor = tensor.dense();
    pointers[index] = &(views[index] = tensor.view());
  }
  check(mc2_call(library, op.c_str(), comm, pointers.data(),
                 static_cast<int32_t>(pointers.size())));
}

Tensor compute(const std::string &op, std::vector<Tensor> arguments,
               aclDataType type, Shape shape) {
  Tensor result = arguments.emplace_back(Tensor::empty(type, std::move(shape)));
  runKernel(op, nullptr, std::move(arguments));
  return result;
}

Tensor convert(const Tensor &x, aclDataType type) {
  if (!x || x.type == type)
    return x;
  if (x.type != ACL_FLOAT && type != ACL_FLOAT)
    return convert(convert(x, ACL_FLOAT), type);
  Shape flat{x.rows(), x.dims() == 0 ? 1 : x.size(-1)};
  return compute(type == ACL_FLOAT ? "to_f32" : "from_f32", {x.reshape(flat)},
                 type, flat)
      .reshape(x.sizes);
}

Tensor scaleBlocks(const Tensor &x, const Tensor &scales, int64_t rows,
                   int64_t columns) {
  if (x.elements() == 0)
    return Tensor::empty(ACL_FLOAT, x.sizes);
  // Checkpoints hold weights by columns, which need no copy this way.
  if (!x.isDense() && x.transposed().isDense())
    return scaleBlocks(x.transposed(), scales.transposed(), columns, rows)
        .transposed();
  return compute(x.type == ACL_INT8 ? "int8_scale_blocks" : "scale_blocks",
                 {x, scales, Tensor::scalar(rows), Tensor::scalar(columns)},
                 ACL_FLOAT, x.sizes);
}

Quantized quantizeRuns(const Tensor &x, aclDataType type, int64_t columns) {
  int64_t perRow = columns == 0 ? 1 : x.size(1) / columns,
          runs = x.size(0) * perRow;
  Tensor codes = Tensor::empty(type, {runs, columns});
  Tensor scales = Tensor::empty(ACL_FLOAT, {runs});
  runKernel(type == ACL_INT8 ? "quantize_tokens" : "quantize_tokens_fp8",
            nullptr, {x.reshape(codes.sizes), {}, codes, scales});
  return {codes.reshape(x.sizes), scales.reshape({x.size(0), perRow})};
}

Tensor quantizeColumns(const Tensor &x, const Tensor &scales) {
  return compute("quantize_columns", {x, scales}, ACL_INT8, x.sizes);
}

Tensor sumParts(const Tensor &parts) {
  Shape shape(parts.sizes.begin() + 1, parts.sizes.end());
  int64_t count = parts.size(0), elements = parts[0].elements();
  Tensor ones = Tensor::scalar(1.0F).broadcast({1, count});
  return compute("matmul", {ones, parts.reshape({count, elements}), {}, {}},
                 ACL_FLOAT, {1, elements})
      .reshape(shape);
}

Tensor rmsNorm(const Tensor &x, const Tensor &gamma, double epsilon) {
  return compute("rms_norm",
                 {x, gamma, Tensor::scalar(static_cast<float>(epsilon))},
                 x.type, x.sizes);
}

} // namespace mc2::cann
