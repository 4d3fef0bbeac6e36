#include "tools/mc2-bench/Peers.h"

#include <dnnl.hpp>
#include <fmt/core.h>

// oneDNN takes its thread count from the OpenMP runtime that it is linked with.
extern "C" void
omp_set_num_threads(int); // NOLINT(readability-identifier-naming)

namespace mc2::bench {

using dnnl::memory;

static memory::data_type typeOf(const harness::Tensor &tensor) {
  return tensor.type() == MC2_F32  ? memory::data_type::f32
         : tensor.type() == MC2_I8 ? memory::data_type::s8
                                   : memory::data_type::bf16;
}

static std::function<void()> prepare(const Matmul &problem,
                                     const harness::Tensor &y) {
  omp_set_num_threads(problem.threads);
  dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  auto wrap = [&](const harness::Tensor &tensor) {
    return memory({tensor.shape(), typeOf(tensor), memory::format_tag::ab},
                  engine, tensor.data());
  };
  memory source = wrap(problem.x), weights = wrap(problem.w), result = wrap(y);

  // With `any`, oneDNN chooses the layout that it packs the weights into.
  memory::desc anyLayout(problem.w.shape(), typeOf(problem.w),
                         memory::format_tag::any);
#if DNNL_VERSION_MAJOR >= 3
  dnnl::matmul::primitive_desc plan(engine, source.get_desc(), anyLayout,
                                    result.get_desc(), {},
                                    /*allow_empty=*/true);
#else
  dnnl::matmul::primitive_desc plan(
      {source.get_desc(), anyLayout, result.get_desc()}, engine,
      /*allow_empty=*/true);
#endif
  // Its reference loops are no peer to speak of.
  if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref"))
    return {};
  // The same kind of memory as our packed weights get: huge pages.
  harness::Tensor storage(
      MC2_F32, {static_cast<int64_t>(
                   plan.weights_desc().get_size() / sizeof(float) + 1)});
  memory packed(plan.weights_desc(), engine, storage.data());
  dnnl::reorder(weights, packed).execute(stream, weights, packed);
  stream.wait();

  std::unordered_map<int, memory> arguments{{DNNL_ARG_SRC, source},
                                            {DNNL_ARG_WEIGHTS, packed},
                                            {DNNL_ARG_DST, result}};
  return [matmul = dnnl::matmul(plan), engine, stream, arguments,
          storage]() mutable {
    matmul.execute(stream, arguments);
    stream.wait();
  };
}

Peer oneDnn() {
  const dnnl::version_t *version = dnnl::version();
  return {
      "oneDNN",
      fmt::format("{}.{}.{}", version->major, version->minor, version->patch),
      prepare};
}

} // namespace mc2::bench
