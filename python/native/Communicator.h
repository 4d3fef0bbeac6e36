// A communicator, and the plain collectives on arrays.
#ifndef MC2_PYTHON_NATIVE_COMMUNICATOR_H
#define MC2_PYTHON_NATIVE_COMMUNICATOR_H

#include "python/native/Array.h"

#include <vector>

namespace mc2::python {

class Communicator {
public:
  explicit Communicator(mc2_comm *comm);

  /// Holding the result keeps it alive through a `close` on another thread.
  std::shared_ptr<mc2_comm> use() const;
  void close();

  /// Runs `body` on the handle. If that throws before the runtime knows of the
  /// call, the other ranks must be told, or they would wait.
  template <typename Body>
  auto together(Body body) const {
    std::shared_ptr<mc2_comm> comm = use();
    try {
      return body(comm.get());
    } catch (const std::exception &error) {
      mc2_comm_abort(comm.get(), error.what());
      throw;
    }
  }

private:
  std::shared_ptr<mc2_comm> handle;
};

/// Has the next call compare a whole shape, of which the runtime gets only
/// counts. Ranks may differ in sizes that are -1.
void compareShape(mc2_comm *comm, std::string_view what,
                  std::span<const int64_t> sizes);

/// Each rank's `size`.
std::vector<int64_t> gatherSizes(mc2_comm *comm, int64_t size);

void bindCommunicator(nb::module_ &module);

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_COMMUNICATOR_H
