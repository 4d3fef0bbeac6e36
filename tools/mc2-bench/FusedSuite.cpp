// The fused ops on one host, against a matmul and a collective in turn.
#include "abi/ElementTypes.h"
#include "mc2_ops.h"
#include "runtime/comm/Communicator.h"
#include "runtime/kernel/Call.h"
#include "runtime/support/Sizes.h"
#include "tools/mc2-bench/Misses.h"
#include "tools/mc2-bench/Operands.h"
#include "tools/mc2-bench/PyTorch.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Restart.h"
#include "tools/mc2-bench/ScratchFolder.h"

#include <climits>
#include <mpi.h>
#include <nlohmann/json.hpp>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

namespace {

enum Op { AllReduce, ReduceScatter, AllGather };
constexpr std::array opNames{"matmul_all_reduce", "matmul_reduce_scatter",
                             "all_gather_matmul"};
constexpr int ranks = 2;

/// One rank's part of a case.
class Layer {
public:
  Layer(Communicator &comm, const GridCase &each, const Tensor &wholeW);

  std::function<void()> prepareOurs();
  /// Empty if oneDNN has no such matmul.
  std::function<void()> prepareOneDnnAndMpi();
  nlohmann::json describeForGloo() const;

private:
  std::function<void()> rotateChecked(
      std::string_view contender, const Tensor &y,
      const std::function<std::function<void()>(const Tensor &)> &prepare);
  int64_t ownRows() const { return each.rows / ranks; }
  int64_t resultRows() const {
    return op == ReduceScatter ? ownRows() : each.rows;
  }

  Communicator &comm;
  GridCase each;
  Op op;
  /// Of K, or for a gather of N.
  int64_t offset, size;
  Tensor wholeX, wholeW, x, w;
};

} // namespace

/// What rank 0 has of the sharded side. SmolLM2's nine heads of 64 go 6 + 3,
/// which cuts a leaf.
static int64_t firstShare(const GridCase &each) {
  if (each.variant == AllGather)
    return each.columns / ranks;
  return each.depth == 576 ? 384 : each.depth / ranks;
}

static std::string nameOf(const GridCase &each) {
  // The peers' scatters and gathers need rows for each rank.
  if (each.variant != AllReduce && each.rows % ranks != 0)
    return "";
  return fmt::format("{} {}", opNames[each.variant], each.describe());
}

Layer::Layer(Communicator &comm, const GridCase &each, const Tensor &wholeW)
    : comm(comm), each(each), op(static_cast<Op>(each.variant)),
      offset(comm.rank() * firstShare(each)),
      size(comm.rank() == 0
               ? firstShare(each)
               : (op == AllGather ? each.columns : each.depth) - offset),
      wholeX(sample(1, each.type, {each.rows, each.depth})), wholeW(wholeW),
      x(op == AllGather ? wholeX.slice(0, comm.rank() * ownRows(), ownRows())
                        : wholeX.slice(1, offset, size)),
      w(wholeW.slice(op == AllGather ? 1 : 0, offset, size)) {}

std::function<void()> Layer::rotateChecked(
    std::string_view contender, const Tensor &y,
    const std::function<std::function<void()>(const Tensor &)> &prepare) {
  std::vector<std::function<void()>> calls(
      each.isDecode() ? ceilDiv(uncachedBytes(), each.weightBytes()) : 1);
  for (std::function<void()> &call : calls) {
    call = prepare(w);
    if (!call)
      return {};
  }
  calls.back()();
  checkResult(contender, {wholeX, op == AllGather ? w : wholeW, 1}, y,
              op == ReduceScatter ? comm.rank() * ownRows() : 0);
  return inRotation(std::move(calls));
}

std::function<void()> Layer::prepareOurs() {
  const Library &library = Library::of(mc2_ops_library);
  Tensor y(each.type, {resultRows(), w.shape()[1]});
  size_t parameters = library.find(opNames[op]).parameters.size();
  return rotateChecked("mc2", y, [&](const Tensor &weights) {
    std::shared_ptr<mc2_packed> packed =
        pack(library, opNames[op], "w", weights.view());
    return [this, &library, parameters, packed, y, from = x.view(),
            to = y.view()] {
      mc2_tensor with{.packed = packed.get()};
      std::array<const mc2_tensor *, 6> tensors{&from,   &with, nullptr,
                                                nullptr, &to,   nullptr};
      call(library, opNames[op], &comm, std::span(tensors).first(parameters),
           {.threads = 1});
    };
  });
}

std::function<void()> Layer::prepareOneDnnAndMpi() {
  // MPI adds no 16-bit floats, so its sums stay in f32, and are spared
  // rounding.
  Tensor y(op == AllGather ? each.type : MC2_F32, {resultRows(), w.shape()[1]});
  Tensor between(y.type(),
                 {each.rows, op == AllGather ? each.depth : each.columns});
  auto prepare = [&](const Tensor &weights) -> std::function<void()> {
    std::function<void()> multiply =
        op == AllGather ? oneDnn().prepare({between, weights, 1}, y)
                        : oneDnn().prepare({x, weights, 1}, between);
    if (!multiply)
      return {};
    int count = op == AllGather ? x.bytes() : elementCount(y.shape());
    return [this, multiply, between, y, count] {
      if (op == AllGather)
        MPI_Allgather(x.data(), count, MPI_BYTE, between.data(), count,
                      MPI_BYTE, MPI_COMM_WORLD);
      multiply();
      if (op != AllGather)
        (op == AllReduce ? MPI_Allreduce : MPI_Reduce_scatter_block)(
            between.data(), y.data(), count, MPI_FLOAT, MPI_SUM,
            MPI_COMM_WORLD);
    };
  };
  return rotateChecked("oneDNN with Open MPI", y, prepare);
}

nlohmann::json Layer::describeForGloo() const {
  return {{"op", opNames[op]},
          {"dtype", mc2::nameOf(each.type)},
          {"x_shape", x.shape()},
          {"w_shape", w.shape()},
          {"copies",
           each.isDecode() ? ceilDiv(uncachedBytes(), each.weightBytes()) : 1}};
}

static void joinGloo(Communicator &comm, PyTorch &gloo) {
  ScratchFolder folder;
  std::array<char, PATH_MAX> store{};
  (folder.path / "store").string().copy(store.data(), store.size() - 1);
  MPI_Bcast(store.data(), store.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
  gloo.ask({{"store", store.data()}, {"rank", comm.rank()}, {"ranks", ranks}});
  MPI_Barrier(MPI_COMM_WORLD);
}

static void runCase(Communicator &comm, const GridCase &each,
                    const Tensor &wholeW, PyTorch &gloo,
                    const SuiteOptions &options, Report &report,
                    Misses &misses) {
  Layer layer(comm, each, wholeW);
  Turn ours = turnTogether(comm, layer.prepareOurs());
  Turn atLevel0 = [&] {
    comm.setLevel(0);
    double seconds = ours();
    comm.setLevel(std::nullopt);
    return seconds;
  };
  std::function<void()> inTurn = layer.prepareOneDnnAndMpi();
  Turn peer = inTurn ? turnTogether(comm, inTurn) : Turn();
  gloo.ask(layer.describeForGloo());
  Turn overGloo = [&] {
    return gloo.ask(nlohmann::json::object()).get<double>();
  };

  int rounds = each.rounds(options);
  std::vector<Times> times =
      takeTurns(std::array{ours, ours, peer, overGloo, atLevel0}, rounds);
  if (comm.rank() == 0)
    report.add(nameOf(each), times[0], times[1],
               {times.begin() + 2, times.end()});
  // All ranks have the same times, and so decide alike.
  if (peer && !options.isQuick)
    misses.check(nameOf(each), speedRatio(times[0], times[2]), [&] {
      std::vector<Times> again = takeTurns(std::array{ours, peer}, rounds);
      return speedRatio(again[0], again[1]);
    });
}

static void runCases(Communicator &comm, std::span<const GridCase> cases,
                     const SuiteOptions &options) {
  if (comm.size() != ranks)
    reject("the suite fused runs on {} ranks, not {}", ranks, comm.size());
  PyTorch gloo("gloo_peer.py");
  joinGloo(comm, gloo);
  bool reports = comm.rank() == 0;
  if (reports)
    fmt::print(options.notes(),
               "mc2 on {}, oneDNN {} with Open MPI {}.{}.{}, PyTorch {} with "
               "gloo; 2 ranks of one thread; shapes are MxKxN in all.\n",
               targetInEffect(), oneDnn().version, OMPI_MAJOR_VERSION,
               OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION, gloo.version());
  Report report({"oneDNN+MPI", "gloo"}, options.json || !reports, {"level 0"});
  Misses misses(0.9);
  Tensor w(MC2_F32, {});
  for (const GridCase &each : cases) {
    if (Shape shape{each.depth, each.columns};
        w.shape() != shape || w.type() != each.type)
      w = sample(2, each.type, shape);
    runCase(comm, each, w, gloo, options, report, misses);
  }
  if (reports)
    report.finish();
  if (reports && !options.isQuick)
    misses.print(options.notes(), "oneDNN with Open MPI");
}

void runFusedSuite(const SuiteOptions &options) {
  std::vector<GridCase> cases = selectCases(
      options, std::array{MC2_F32, MC2_BF16}, opNames.size(), nameOf);
  runUnderMpirun(options,
                 [&](Communicator &comm) { runCases(comm, cases, options); });
}

} // namespace mc2::bench
