#include "tools/mc2-bench/Peers.h"

#include <dnnl.hpp>
#include <fmt/core.h>

// oneDNN takes its thread count from the OpenMP runtime that it is linked with.
extern "C" void
omp_set_num_threads(int); // NOLINT(readability-identifier-naming)

namespace mc2::bench {

using dnnl::memory;

static memory::data_type typeOf(const harness::Tensor &tensor) {
  return tensor.type() == MC2_F32   ? memory::data_type::f32
         : tensor.type() == MC2_I8  ? memory::data_type::s8
         : tensor.type() == MC2_F16 ? memory::data_type::f16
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
  memory source = wrap(problem.x), result = wrap(y);
  memory::dims shape{problem.depth(), problem.columns()};
  memory weights({shape, typeOf(problem.w),
                  problem.layout == Layout::NByK ? memory::format_tag::ba
                                                 : memory::format_tag::ab},
                 engine, problem.w.data());

  // With `any`, oneDNN chooses the layout that it packs the weights into.
  bool packs = problem.layout == Layout::Packed;
  memory::desc layout =
      packs ? memory::desc(shape, typeOf(problem.w), memory::format_tag::any)
            : weights.get_desc();
#if DNNL_VERSION_MAJOR >= 3
  dnnl::matmul::primitive_desc plan(engine, source.get_desc(), layout,
                                    result.get_desc(), {},
                                    /*allow_empty=*/true);
#else
  dnnl::matmul::primitive_desc plan(
      {source.get_desc(), layout, result.get_desc()}, engine,
      /*allow_empty=*/true);
#endif
  // Its reference loops are no peer to speak of.
  if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref"))
    return {};
  harness::Tensor storage = problem.w;
  if (packs) {
    // The same kind of memory as our packed weights get: huge pages.
    storage = harness::Tensor(
        MC2_U8, {static_cast<int64_t>(plan.weights_desc().get_size())});
    memory packed(plan.weights_desc(), engine, storage.data());
    dnnl::reorder(weights, packed).execute(stream, weights, packed);
    stream.wait();
    weights = packed;
  }

  std::unordered_map<int, memory> arguments{{DNNL_ARG_SRC, source},
                                            {DNNL_ARG_WEIGHTS, weights},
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
