// MKL is loaded at run time, since its symbols are OpenBLAS's too.
#include "tools/mc2-bench/Blas.h"

#include "runtime/support/Error.h"

#include <dlfcn.h>

namespace mc2::bench {

using harness::Tensor;

static void *library() {
  static void *handle =
      dlopen(MC2_PEERS_PREFIX "/lib/libmkl_rt.so", RTLD_NOW | RTLD_DEEPBIND);
  return handle;
}

template <typename Function>
static Function *find(const char *name) {
  void *address = dlsym(library(), name);
  if (!address)
    runtime::fail(MC2_SYSTEM_ERROR, "MKL has no function {}", name);
  return reinterpret_cast<Function *>(address);
}

static std::function<void()> callOnPackedWeights(const Matmul &problem,
                                                 const Tensor &y) {
  constexpr int isPacked = 151, rightMatrix = 162; // As in mkl_cblas.h.
  int m = problem.rows(), n = problem.columns(), k = problem.depth();
  size_t bytes = find<size_t(int, int, int, int)>("cblas_sgemm_pack_get_size")(
      rightMatrix, m, n, k);
  Tensor packed(MC2_U8, {static_cast<int64_t>(bytes)});
  find<void(int, int, int, int, int, int, float, float *, int, float *)>(
      "cblas_sgemm_pack")(CblasRowMajor, rightMatrix, CblasNoTrans, m, n, k, 1,
                          floatsOf(problem.w), n, floatsOf(packed));
  auto *compute = find<void(int, int, int, int, int, int, float *, int, float *,
                            int, float, float *, int)>("cblas_sgemm_compute");
  return [=, x = floatsOf(problem.x), out = floatsOf(y)] {
    compute(CblasRowMajor, CblasNoTrans, isPacked, m, n, k, x, k,
            floatsOf(packed), n, 0, out, n);
  };
}

/// The strict mode's promise covers only the plain sgemm.
template <bool IsStrict>
static std::function<void()> prepare(const Matmul &problem, const Tensor &y) {
  if (y.type() != MC2_F32)
    return {};
  find<void(int)>("MKL_Set_Num_Threads")(problem.threads);
  if (!IsStrict && problem.layout == Layout::Packed && problem.rows() > 1)
    return callOnPackedWeights(problem, y);
  return callOnPlainWeights(
      problem, y,
      IsStrict ? nullptr : find<decltype(cblas_sgemv)>("cblas_sgemv"),
      find<decltype(cblas_sgemm)>("cblas_sgemm"));
}

template <bool IsStrict>
static Peer load() {
  std::string name = IsStrict ? "MKL strict" : "MKL";
  setenv("MKL_THREADING_LAYER", "GNU", /*replace=*/1);
  if (IsStrict)
    setenv("MKL_CBWR", "AUTO,STRICT", /*replace=*/1);
  else
    unsetenv("MKL_CBWR");
  if (!library())
    return {name, "(not installed)", nullptr};
  std::array<char, 200> text{}; // "Intel(R) ... Version 2025.3-Product ..."
  find<void(char *, int)>("MKL_Get_Version_String")(text.data(),
                                                    text.size() - 1);
  std::string_view version = text.data();
  version.remove_prefix(version.find_first_of("0123456789"));
  return {name, std::string(version.substr(0, version.find_first_of("- "))),
          prepare<IsStrict>};
}

Peer mkl() { return load<false>(); }
Peer strictMkl() { return load<true>(); }

} // namespace mc2::bench
