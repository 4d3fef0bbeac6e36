#include "mc2_ops.h"
#include "runtime/kernel/Call.h"
#include "tools/mc2-bench/Peers.h"

namespace mc2::bench {

using namespace runtime;

static std::function<void()> prepare(const Matmul &problem,
                                     const harness::Tensor &y) {
  const Library &library = Library::of(mc2_ops_library);
  CallOptions options{.threads = problem.threads};
  mc2_tensor w = problem.w.view();
  std::shared_ptr<mc2_packed> packed;
  if (problem.layout == Layout::Packed) {
    packed = pack(library, "matmul", "w", w, options);
    w = {.packed = packed.get()};
  } else if (problem.layout == Layout::NByK) {
    std::swap(w.sizes[0], w.sizes[1]);
    w.strides[0] = 1;
    w.strides[1] = problem.depth();
  }
  return [&library, options, packed, w, x = problem.x.view(), out = y.view()] {
    call(library, "matmul", nullptr,
         std::array<const mc2_tensor *, 5>{&x, &w, nullptr, nullptr, &out},
         options);
  };
}

Peer ourselves() { return {"mc2", "", prepare}; }

} // namespace mc2::bench
