// What the compiler has stored.
#include "compiler/jit/Cache.h"
#include "runtime/kernel/Call.h"
#include "runtime/support/Error.h"
#include "runtime/support/Handles.h"
#include "test/fuzz/Parsers.h"
#include "tools/mc2-bench/ScratchFolder.h"

#include <fstream>

namespace mc2::fuzz {

using namespace runtime;

/// As callers follow them to allocate results.
static int64_t sizeOf(const Kernel &kernel, int dimension) {
  const Dimension &facts = kernel.dimensions[dimension];
  if (facts.size)
    return *facts.size;
  for (const Parameter &each : kernel.parameters)
    if (!each.isResult && !each.isOptional &&
        std::ranges::count(each.dims, dimension))
      return 2;
  if (std::optional<int> other = facts.totalOf ? facts.totalOf : facts.shareOf)
    return sizeOf(kernel, *other);
  if (facts.formula)
    return facts.formula->evaluate(sizeOf(kernel, facts.formula->left),
                                   sizeOf(kernel, facts.formula->right));
  return 2;
}

static void callAndPack(const Library &library, const Kernel &kernel) {
  // No kernel runs, so tensors need only lie apart.
  constexpr int64_t largest = 8, apart = int64_t{1} << 24;
  static Mapping memory = Mapping::sparse(apart << 10);
  std::vector<mc2_tensor> tensors;
  for (const Parameter &parameter : kernel.parameters) {
    size_t place = parameter.overwrites.value_or(tensors.size() % 1024);
    mc2_tensor &tensor = tensors.emplace_back(
        mc2_tensor{memory.data() + place * apart, parameter.type});
    for (int dimension : parameter.dims) {
      int64_t size = sizeOf(kernel, dimension);
      if (size > largest)
        return;
      tensor.sizes[tensor.dims++] = size;
    }
  }
  std::vector<const mc2_tensor *> given;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Parameter &parameter = kernel.parameters[index];
    given.push_back(parameter.isOptional ? nullptr : &tensors[index]);
    if (parameter.columnAxis)
      pack(library, kernel.op, parameter.name, tensors[index], {.threads = 1});
  }
  call(library, kernel.op, nullptr, given, {.threads = 1});
}

void readManifest(std::string_view bytes) {
  std::string text(bytes);
  mc2_entry entry{"entry", [](mc2_context *, const mc2_buffer *) {}};
  mc2_library exported{MC2_KERNEL_ABI_VERSION, text.c_str(), &entry, 1};
  Library library(exported);
  for (const auto &[op, kernels] : runtime::readManifest(exported))
    for (const Kernel &kernel : kernels)
      callAndPack(library, kernel);
}

void readCacheEntry(std::string_view bytes) {
  static const bench::ScratchFolder folder;
  Cache cache{folder.path / "cache"};
  std::string key = Cache::keyOf({"source"});
  bool isObject = bytes.starts_with('o');
  bytes.remove_prefix(bytes.empty() ? 0 : 1);
  llvm::cantFail(cache.store(key, bytes));
  if (isObject)
    return require(cache.find(key) == bytes, "a stored object is lost");
  std::string path = cache.folder + "/llvmcache-" + key;
  std::ofstream(path) << bytes;
  std::optional<std::string> object = cache.find(key);
  if (!object)
    reject("the entry is damaged");
  // The fuzzer sees comparisons, and so can copy the right digest.
  llvm::cantFail(cache.store(key, *object));
  std::ifstream intact(path);
  require(std::string(std::istreambuf_iterator(intact), {}) == bytes,
          "a damaged entry counts as an object");
}

} // namespace mc2::fuzz
