// Follows one token through a transformer layer under changing conditions.
#include "abi/ElementTypes.h"
#include "mc2_ops.h"
#include "runtime/support/Sizes.h"
#include "runtime/threads/Cpu.h"
#include "tools/common/CommandLine.h"
#include "tools/common/RankProcesses.h"
#include "tools/common/ShardedCall.h"

#include <set>

using namespace mc2;
using namespace mc2::harness;
using namespace mc2::runtime;

namespace {

/// The down projection of a 1.1B Llama's MLP.
constexpr int64_t depth = 5632, columns = 2048;

struct Conditions {
  int64_t batch, position;
  int threads, ranks;
  std::string_view target;
};

class Layer {
public:
  explicit Layer(mc2_dtype type)
      : token(sample(1, type, {1, depth})),
        w(sample(2, type, {depth, columns})) {}

  /// The token among batch mates that differ with the batch.
  Tensor makeBatch(const Conditions &conditions) const {
    Tensor x =
        sample(100 + conditions.batch, token.type(), {conditions.batch, depth});
    x.setSlice(0, conditions.position, 1, token.data());
    return x;
  }

  /// Returns the result, and the seconds that a call takes.
  std::pair<Tensor, double> runFused(const Tensor &x,
                                     const Conditions &conditions) const {
    ShardedCall call(library,
                     {.op = "matmul_all_reduce",
                      .arguments = {{"x", x}, {"w", w}},
                      .ranks = conditions.ranks,
                      .options = {conditions.threads, conditions.target},
                      .repeat = conditions.target == "generic" ? 1 : 9});
    call.run();
    return {call.results().front().tensor, call.seconds()};
  }

  /// What frameworks do: a matmul on each rank, and then a sum over the ranks.
  Tensor runOrdinary(const Tensor &x, const Conditions &conditions) const {
    Tensor y(x.type(), {conditions.batch, columns},
             Tensor::Memory::SharedWithChildren);
    runInProcesses(conditions.ranks, [&](Communicator &comm) {
      int64_t begin = depth * comm.rank() / comm.size();
      int64_t size = depth * (comm.rank() + 1) / comm.size() - begin;
      Tensor lhs = x.slice(1, begin, size), rhs = w.slice(0, begin, size);
      Tensor partial(x.type(), y.shape()),
          sum = comm.rank() == 0 ? y : Tensor(x.type(), y.shape());
      std::array views{lhs.view(), rhs.view(), partial.view(), sum.view()};
      auto [xs, ws, partials, sums] = views;
      CallOptions options{conditions.threads, conditions.target};
      call(library, "matmul", nullptr,
           std::array<const mc2_tensor *, 5>{&xs, &ws, nullptr, nullptr,
                                             &partials},
           options);
      call(library, "all_reduce", &comm,
           std::array<const mc2_tensor *, 2>{&partials, &sums}, options);
    });
    return y;
  }

private:
  const Library &library = Library::of(mc2_ops_library);
  Tensor token, w;
};

} // namespace

static std::vector<Conditions> listConditions() {
  std::string_view best = supportedTargets().front();
  std::vector<Conditions> list{{1, 0, 1, 1, best},   {8, 7, 1, 1, best},
                               {97, 40, 2, 1, best}, {512, 511, 2, 1, best},
                               {1, 0, 1, 2, best},   {512, 300, 1, 2, best},
                               {33, 32, 1, 3, best}, {128, 5, 2, 4, best}};
  for (std::string_view target : supportedTargets()) {
    if (target == best)
      continue;
    int64_t batch = target == "generic" ? 5 : 128;
    list.push_back({batch, 3, 2, 1, target});
    list.push_back({batch, 0, 1, 3, target});
  }
  return list;
}

static void showTable(mc2_dtype type) {
  constexpr std::string_view row =
      "{:>5} {:>9} {:>8} {:>6}  {:<8} {:<17} {:<17} {:>8}\n";
  fmt::print("\n{}\n", nameOf(type));
  fmt::print(row, "batch", "position", "threads", "ranks", "target", "mc2",
             "per-rank sum", "GFLOP/s");
  Layer layer(type);
  std::set<std::string> fusedDigests, ordinaryDigests;
  for (const Conditions &conditions : listConditions()) {
    Tensor x = layer.makeBatch(conditions);
    auto [y, seconds] = layer.runFused(x, conditions);
    std::string fused = digest(y.slice(0, conditions.position, 1));
    std::string ordinary = digest(
        layer.runOrdinary(x, conditions).slice(0, conditions.position, 1));
    fusedDigests.insert(fused);
    ordinaryDigests.insert(ordinary);
    auto operations =
        static_cast<double>(2 * conditions.batch * depth * columns);
    fmt::print(row, conditions.batch, conditions.position, conditions.threads,
               conditions.ranks, conditions.target, fused, ordinary,
               fmt::format("{:.1f}", operations / seconds / 1e9));
    std::fflush(stdout);
  }
  fmt::print("Distinct results: {} from mc2, {} from the per-rank sum.\n",
             fusedDigests.size(), ordinaryDigests.size());
  if (fusedDigests.size() != 1)
    fail(MC2_SYSTEM_ERROR, "the token's bits changed, which is a bug in mc2");
}

int main(int argc, char **argv) {
  return runTool("mc2-demo", [&] {
    if (argc > 1)
      reject("it takes no arguments, but got '{}'", argv[1]);
    fmt::print("The digest of one token's output from a {}x{} layer, by "
               "matmul_all_reduce and\n"
               "by an ordinary matmul on each rank followed by a sum over the "
               "ranks.\n",
               depth, columns);
    showTable(MC2_BF16);
    showTable(MC2_F32);
    fmt::print("\nIn f32, equal halves and quarters happen to be subtrees of "
               "mc2's own order.\n");
  });
}
