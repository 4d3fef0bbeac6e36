// A program of release 0.1 for mc2/runtime.hpp. Never edit it.
#include <cstdio>
#include <mc2/runtime.hpp>

int main(int, char **arguments) {
  const mc2_library &library = mc2::openLibrary(arguments[1]);
  float xs[] = {1, 2}, ws[] = {3, 4}, ys[] = {0};
  mc2_tensor x{xs, MC2_F32, 2, {1, 2}}, w{ws, MC2_F32, 2, {2, 1}};
  mc2_tensor y{ys, MC2_F32, 2, {1, 1}};
  mc2::PackedWeights packed(library, "matmul_all_reduce", "w", w);

  mc2_job_id id;
  mc2::check(mc2_job_id_create(&id));
  mc2::Communicator named(arguments[3], 0, 1, {"HCCL_BUFFSIZE=1"});
  mc2::Communicator comms[] = {named.subset({0}),
                               mc2::Communicator::fromId(id, 0, 1),
                               mc2::Communicator::fromLauncher()};
  for (mc2::Communicator &comm : comms) {
    ys[0] = 0;
    mc2::call(library, "matmul_all_reduce", comm,
              {&x, packed, nullptr, nullptr, &y});
    std::printf("rank %d of %d: %g\n", comm.rank(), comm.size(), ys[0]);
  }
  try {
    mc2::Communicator::fromTable(arguments[2], 7);
  } catch (const mc2::Error &error) {
    std::printf("status %d: %s\n", error.status(), error.what());
  }
}
