#include "runtime/comm/collectives/Collectives.h"
#include "tools/common/Tensor.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Restart.h"

#include <mpi.h>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

static void runCase(Communicator &comm, int64_t bytes, int rounds,
                    Report *report) {
  int64_t count = bytes / 4;
  Tensor input = sample(comm.rank() + 1, MC2_F32, {count});
  Tensor ourSum(MC2_F32, {count}), theirSum(MC2_F32, {count});
  auto ours = [&] {
    allReduce(comm, input.data(), ourSum.data(), count, MC2_F32, MC2_SUM);
  };
  auto theirs = [&] {
    MPI_Allreduce(input.data(), theirSum.data(), static_cast<int>(count),
                  MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  };
  ours();
  theirs();
  // A sum of two terms has no order.
  if (comm.size() <= 2 && digest(ourSum) != digest(theirSum))
    fail(MC2_SYSTEM_ERROR, "mc2 and Open MPI give different sums of {} bytes",
         bytes);

  std::vector<Times> times = timeTogether(
      comm, std::array<std::function<void()>, 3>{ours, ours, theirs}, rounds);
  if (report)
    report->add(
        fmt::format("all_reduce {} KB f32 ranks={}", bytes >> 10, comm.size()),
        times[0], times[1], {times[2]});
}

static void runCases(Communicator &comm, const SuiteOptions &options) {
  std::optional<Report> report;
  if (comm.rank() == 0) {
    fmt::print(
        options.notes(),
        "mc2 and Open MPI {}.{}.{}, on shared memory; medians of {} rounds.\n",
        OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION,
        options.rounds());
    report.emplace(std::vector<std::string>{"Open MPI"}, options.json);
  }
  for (int64_t bytes = 4 << 10; bytes <= 64 << 20; bytes *= 4)
    runCase(comm, bytes, options.rounds(), report ? &*report : nullptr);
  if (report)
    report->finish();
}

void runCollectivesSuite(const SuiteOptions &options) {
  runUnderMpirun(options, [&](Communicator &comm) { runCases(comm, options); });
}

} // namespace mc2::bench
