// mc2/runtime.h over the C++ runtime. No exception gets past this file.
#include "mc2/runtime.h"

#include "runtime/comm/Communicator.h"
#include "runtime/kernel/Call.h"

using namespace mc2::runtime;

struct mc2_comm : Communicator {
  using Communicator::Communicator;
};

/// Fixed in size, so that it can also report a lack of memory.
static thread_local std::array<char, 2048> lastError;

static mc2_status report(mc2_status status, std::string_view message) noexcept {
  lastError[message.copy(lastError.data(), lastError.size() - 1)] = '\0';
  return status;
}

template <typename Body>
static mc2_status guard(Body body) noexcept {
  try {
    body();
    return MC2_OK;
  } catch (const Error &error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc &) {
    return report(MC2_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return report(MC2_SYSTEM_ERROR, error.what());
  }
}

template <typename T>
static T *nonNull(T *pointer, std::string_view name) {
  if (!pointer)
    reject("{} is null", name);
  return pointer;
}

const char *mc2_last_error() { return lastError.data(); }

mc2_status mc2_comm_create(const char *job, int32_t rank, int32_t size,
                           mc2_comm **out_comm) {
  return guard([&] {
    *nonNull(out_comm, "out_comm") = nullptr;
    *out_comm = new mc2_comm(Job{nonNull(job, "job"), rank, size});
  });
}

void mc2_comm_destroy(mc2_comm *comm) { delete comm; }

mc2_status mc2_library_open(const char *path, const mc2_library **out_library) {
  return guard([&] {
    *nonNull(out_library, "out_library") = nullptr;
    *out_library = &Library::open(nonNull(path, "path")).exported();
  });
}

mc2_status mc2_call(const mc2_library *library, const char *op, mc2_comm *comm,
                    const mc2_tensor *const *tensors, int32_t count) {
  return guard([&] {
    const Library *loaded = nullptr;
    try {
      loaded = &Library::of(*nonNull(library, "library"));
      nonNull(op, "op");
      nonNull(tensors, "tensors");
      if (count < 0)
        reject("count is {}", count);
    } catch (...) {
      if (comm)
        comm->call([] { throw; }); // Or the peers would wait.
      throw;
    }
    call(*loaded, op, comm, {tensors, static_cast<size_t>(count)});
  });
}

mc2_status mc2_pack(const mc2_library *library, const char *op,
                    const char *argument, const mc2_tensor *weights,
                    mc2_packed **out_packed) {
  return guard([&] {
    *nonNull(out_packed, "out_packed") = nullptr;
    *out_packed =
        pack(Library::of(*nonNull(library, "library")), nonNull(op, "op"),
             nonNull(argument, "argument"), *nonNull(weights, "weights"))
            .release();
  });
}

void mc2_packed_destroy(mc2_packed *packed) { delete packed; }
