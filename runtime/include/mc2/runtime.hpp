// Owners for the handles of mc2/runtime.h, and exceptions for its statuses.
// They convert to the handles, so all of the C API takes them:
//
//   auto comm = mc2::Communicator::fromLauncher();
//   mc2::check(mc2_all_reduce(comm, x, y, count, MC2_F32, MC2_SUM));
#ifndef MC2_RUNTIME_HPP
#define MC2_RUNTIME_HPP

#include "mc2/runtime.h"

#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace mc2 {

class Error : public std::runtime_error {
public:
  Error(mc2_status status, const char *message)
      : std::runtime_error(message), code(status) {}
  mc2_status status() const { return code; }

private:
  mc2_status code;
};

/// Throws unless `status`, which this thread has just got, is MC2_OK.
inline void check(mc2_status status) {
  if (status != MC2_OK)
    throw Error(status, mc2_last_error());
}

/// Each way of making one is the mc2_comm_create function of that name.
class Communicator {
public:
  /// Such as "HCCL_BUFFSIZE=64".
  using Settings = std::vector<std::string>;

  Communicator(const std::string &job, int rank, int size,
               const Settings &settings = {})
      : Communicator(settings, mc2_comm_create, job.c_str(), rank, size) {}
  static Communicator fromLauncher(const std::string &name = "",
                                   const Settings &settings = {}) {
    return Communicator(settings, mc2_comm_create_from_launcher, name.c_str());
  }
  static Communicator fromTable(const std::string &path, int rank,
                                const std::string &name = "",
                                const Settings &settings = {}) {
    return Communicator(settings, mc2_comm_create_from_table, path.c_str(),
                        rank, name.c_str());
  }
  static Communicator fromId(const mc2_job_id &id, int rank, int size,
                             const Settings &settings = {}) {
    return Communicator(settings, mc2_comm_create_from_id, &id, rank, size);
  }
  static Communicator withAllGather(mc2_all_gather_function gather,
                                    void *closure, int rank, int size,
                                    const Settings &settings = {}) {
    return Communicator(settings, mc2_comm_create_with_all_gather, gather,
                        closure, rank, size);
  }
  Communicator subset(const std::vector<int32_t> &ranks,
                      const Settings &settings = {}) {
    return Communicator(settings, mc2_comm_create_subset, handle.get(),
                        ranks.data(), static_cast<int32_t>(ranks.size()));
  }

  int rank() const { return mc2_comm_rank(handle.get()); }
  int size() const { return mc2_comm_size(handle.get()); }
  operator mc2_comm *() const { return handle.get(); }

private:
  template <typename Create, typename... Args>
  Communicator(const Settings &settings, Create *create, Args... args) {
    std::vector<const char *> list(settings.size() + 1);
    for (size_t index = 0; index < settings.size(); ++index)
      list[index] = settings[index].c_str();
    mc2_comm *comm = nullptr;
    check(create(args..., list.data(), &comm));
    handle.reset(comm);
  }

  std::unique_ptr<mc2_comm, void (*)(mc2_comm *)> handle{nullptr,
                                                         mc2_comm_destroy};
};

class PackedWeights {
public:
  PackedWeights(const mc2_library &library, const char *op,
                const char *argument, const mc2_tensor &weights) {
    mc2_packed *packed = nullptr;
    check(mc2_pack(&library, op, argument, &weights, &packed));
    handle.reset(packed);
    view.packed = packed;
  }

  /// Stands for the weights in a call.
  operator const mc2_tensor *() const { return &view; }

private:
  std::unique_ptr<mc2_packed, void (*)(mc2_packed *)> handle{
      nullptr, mc2_packed_destroy};
  mc2_tensor view{};
};

inline const mc2_library &openLibrary(const std::string &path) {
  const mc2_library *library = nullptr;
  check(mc2_library_open(path.c_str(), &library));
  return *library;
}

inline void call(const mc2_library &library, const char *op, mc2_comm *comm,
                 std::initializer_list<const mc2_tensor *> tensors) {
  check(mc2_call(&library, op, comm, tensors.begin(),
                 static_cast<int32_t>(tensors.size())));
}

} // namespace mc2

#endif // MC2_RUNTIME_HPP
