#include "python/native/Program.h"

#include "abi/ElementTypes.h"
#include "python/native/Communicator.h"
#include "python/native/Operand.h"
#include "python/native/SizeTable.h"
#include "runtime/device/Workspace.h"
#include "runtime/kernel/Arguments.h"
#include "runtime/support/Waiting.h"

#include <cstring>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <numeric>

namespace mc2::python {

using namespace runtime;

namespace {

/// A view of a buffer. Its offset, sizes and strides are entries of the table
/// of sizes.
struct View {
  /// Buffers are numbered through the inputs, the outputs and the slots. The
  /// last is the table itself, which so supplies scalars.
  using Written =
      std::tuple<int, std::string, int, std::vector<int>, std::vector<int>>;
  View() = default;
  explicit View(const Written &written);

  /// -1 for an operand that is left out.
  int buffer = -1;
  mc2_dtype type = MC2_F32;
  int offset = 0, dims = 0;
  std::array<int, MC2_MAX_DIMS> sizes{}, strides{};
};

struct Step {
  /// A library or 0, the name of an op, the input that has its communicator or
  /// -1, and its tensors.
  using Written = std::tuple<uintptr_t, std::string, int,
                             std::vector<std::optional<View::Written>>>;
  explicit Step(const Written &written);

  /// Null for the steps that only move data, `all_gather` and `scatter`.
  const mc2_library *library;
  std::string op;
  int comm;
  std::vector<View> operands;
};

struct Program {
  SizeTable sizes;
  /// An input with no buffer is a communicator.
  std::vector<View> inputs, outputs;
  /// The bytes of each piece of scratch.
  std::vector<int> slots;
  std::vector<Step> steps;
  /// Gives a tensor the strides that an input was traced with.
  nb::callable layOut;
};

class Run {
public:
  Run(const Program &program, const nb::args &given);
  nb::tuple finish();

private:
  struct Buffer {
    std::byte *data = nullptr;
    const mc2_packed *packed = nullptr;
    std::shared_ptr<mc2_comm> comm;
  };

  Buffer takeInput(nb::handle given, const View &expected);
  std::byte *addressOf(nb::handle tensor) const;
  void describe(const View &view, mc2_tensor &tensor) const;
  void runSteps();
  mc2_status runStep(const Step &step);

  const Program &program;
  const PyTorch &torch = PyTorch::get();
  std::vector<int64_t> values;
  std::vector<Buffer> buffers;
  nb::list results, copies;
  std::vector<mc2_tensor> tensors;
  std::vector<const mc2_tensor *> present;
  mc2_status status = MC2_OK;
  std::exception_ptr failure;
};

} // namespace

View::View(const Written &written) {
  const auto &[number, typeName, start, shape, steps] = written;
  std::optional<mc2_dtype> known = parseDType(typeName);
  if (!known || shape.size() > sizes.size() || shape.size() != steps.size())
    reject("a program has a view of {} with {} sizes and {} strides", typeName,
           shape.size(), steps.size());
  buffer = number;
  type = *known;
  offset = start;
  dims = static_cast<int>(shape.size());
  std::ranges::copy(shape, sizes.begin());
  std::ranges::copy(steps, strides.begin());
}

static std::vector<View>
toViews(const std::vector<std::optional<View::Written>> &written) {
  std::vector<View> views;
  views.reserve(written.size());
  for (const auto &each : written)
    views.push_back(each ? View(*each) : View());
  return views;
}

Step::Step(const Written &written)
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives no other form.
    : library(reinterpret_cast<const mc2_library *>(std::get<0>(written))),
      op(std::get<1>(written)), comm(std::get<2>(written)),
      operands(toViews(std::get<3>(written))) {}

static std::span<const int64_t> shapeOf(const mc2_tensor &tensor) {
  return {tensor.sizes, static_cast<size_t>(tensor.dims)};
}

void Run::describe(const View &view, mc2_tensor &tensor) const {
  tensor.dtype = view.type;
  tensor.dims = view.dims;
  for (int axis = 0; axis < view.dims; ++axis) {
    tensor.sizes[axis] = values[view.sizes[axis]];
    tensor.strides[axis] = values[view.strides[axis]];
  }
}

std::byte *Run::addressOf(nb::handle tensor) const {
  nb::dlpack::dltensor view = torch.inspect(tensor, "a result");
  return static_cast<std::byte *>(view.data) + view.byte_offset;
}

Run::Buffer Run::takeInput(nb::handle given, const View &expected) {
  if (expected.buffer < 0)
    return {.comm = nb::cast<const Communicator &>(given).use()};
  if (!PyTorch::of(given))
    return {.packed = nb::cast<const Packed &>(given).handle.get()};
  mc2_tensor wanted{};
  describe(expected, wanted);
  nb::dlpack::dltensor view = torch.inspect(given, "an input of the program");
  std::span<const int64_t> shape(view.shape, view.ndim);
  if (!std::ranges::equal(shape, shapeOf(wanted)) ||
      view.dtype.bits != 8 * bytesOf(wanted.dtype) ||
      view.device.device_type != nb::device::cpu::value)
    reject("input {} of the program is {} of {}, but was traced as {} of {} on "
           "the host",
           expected.buffer, describeShape(shape), textOf(given.attr("dtype")),
           describeShape(shapeOf(wanted)), nameOf(wanted.dtype));
  bool fits = true;
  for (int axis = 0; axis < wanted.dims; ++axis)
    fits &= shape[axis] == 1 || view.strides[axis] == wanted.strides[axis];
  if (fits || std::ranges::count(shape, 0) != 0)
    return {.data = static_cast<std::byte *>(view.data) + view.byte_offset};
  nb::object copy = program.layOut(expected.buffer, given,
                                   toTuple({wanted.strides, shape.size()}));
  copies.append(copy);
  return {.data = addressOf(copy)};
}

Run::Run(const Program &program, const nb::args &given) : program(program) {
  size_t symbols = program.sizes.symbolCount();
  if (given.size() != symbols + program.inputs.size())
    throw WrongType("the program takes {} sizes and {} inputs, but got {}",
                    symbols, program.inputs.size(), given.size());
  for (size_t index = 0; index < symbols; ++index)
    values.push_back(nb::cast<int64_t>(given[index]));
  program.sizes.evaluate(values);
  buffers.reserve(program.inputs.size() + program.outputs.size() +
                  program.slots.size() + 1);
  for (const View &input : program.inputs)
    buffers.push_back(takeInput(given[symbols + buffers.size()], input));
  for (const View &output : program.outputs) {
    mc2_tensor layout{};
    describe(output, layout);
    nb::object tensor = torch.emptyStrided(
        layout.dtype, layout.dtype == MC2_U8, shapeOf(layout),
        {layout.strides, shapeOf(layout).size()});
    buffers.push_back({.data = addressOf(tensor)});
    results.append(tensor);
  }
}

/// Copies part i of `source` to part `indices[i]` of `out`, along the first
/// dimension. The last one is contiguous.
static void scatter(const mc2_tensor &source, const mc2_tensor &indices,
                    const mc2_tensor &out) {
  int last = source.dims - 1;
  int64_t bytes = bytesOf(source.dtype);
  int64_t rows = std::reduce(source.sizes + 1, source.sizes + last, int64_t{1},
                             std::multiplies());
  for (int64_t part = 0; part < source.sizes[0]; ++part) {
    int64_t index =
        static_cast<const int64_t *>(indices.data)[part * indices.strides[0]];
    if (index < 0 || index >= out.sizes[0])
      reject("index {} is outside a dimension of size {}", index, out.sizes[0]);
    for (int64_t row = 0; row < rows; ++row) {
      int64_t from = part * source.strides[0], to = index * out.strides[0];
      for (int64_t axis = last, rest = row; --axis;
           rest /= source.sizes[axis]) {
        from += rest % source.sizes[axis] * source.strides[axis];
        to += rest % source.sizes[axis] * out.strides[axis];
      }
      std::memcpy(static_cast<std::byte *>(out.data) + to * bytes,
                  static_cast<std::byte *>(source.data) + from * bytes,
                  source.sizes[last] * bytes);
    }
  }
}

/// The first tensor is this rank's, and the others are where each rank's goes.
/// All are dense, and the latter are in one buffer.
static mc2_status allGather(mc2_comm *comm,
                            std::span<const mc2_tensor> tensors) {
  if (std::ssize(tensors) != mc2_comm_size(comm) + 1)
    reject("the program was traced for {} ranks, but there are {}",
           tensors.size() - 1, mc2_comm_size(comm));
  std::vector<int64_t> counts, offsets;
  for (const mc2_tensor &part : tensors.subspan(1)) {
    offsets.push_back(counts.empty() ? 0 : offsets.back() + counts.back());
    counts.push_back(std::reduce(part.sizes, part.sizes + part.dims, int64_t{1},
                                 std::multiplies()));
  }
  return mc2_all_gather_v(comm, tensors[0].data, tensors[1].data, counts.data(),
                          offsets.data(), tensors[0].dtype);
}

mc2_status Run::runStep(const Step &step) {
  size_t count = step.operands.size();
  tensors.resize(std::max(tensors.size(), count));
  present.assign(count, nullptr);
  for (size_t index = 0; index < count; ++index) {
    const View &view = step.operands[index];
    if (view.buffer < 0)
      continue;
    const Buffer &buffer = buffers[view.buffer];
    mc2_tensor &tensor = tensors[index];
    describe(view, tensor);
    tensor.packed = buffer.packed;
    tensor.data = buffer.data
                      ? buffer.data + values[view.offset] * bytesOf(view.type)
                      : nullptr;
    present[index] = &tensor;
  }
  mc2_comm *comm = step.comm < 0 ? nullptr : buffers[step.comm].comm.get();
  if (step.library)
    return mc2_call(step.library, step.op.c_str(), comm, present.data(),
                    static_cast<int32_t>(count));
  if (comm)
    return allGather(comm, std::span(tensors).first(count));
  scatter(tensors[0], tensors[1], tensors[2]);
  return MC2_OK;
}

void Run::runSteps() {
  // A long prompt must not shut out Ctrl-C.
  constexpr std::chrono::milliseconds patience(50);
  thread_local Workspace scratch;
  // A signal handler may run a program in the middle of this one.
  size_t depth = scratch.depth();
  try {
    for (int bytes : program.slots)
      buffers.push_back({.data = scratch.push(values[bytes])});
    buffers.push_back({.data = reinterpret_cast<std::byte *>(values.data())});
    Clock::time_point due = Clock::now() + patience;
    for (const Step &step : program.steps) {
      if (status = runStep(step); status != MC2_OK)
        break;
      if (Clock::now() < due)
        continue;
      if (isInterrupted())
        break;
      due = Clock::now() + patience;
    }
  } catch (...) {
    failure = std::current_exception();
  }
  scratch.popTo(depth);
  if (depth == 0)
    scratch.shrinkTo(64 << 20);
}

nb::tuple Run::finish() {
  torch.lendThreads();
  callWithoutGil(
      mc2_hold_threads, [](void *run) { static_cast<Run *>(run)->runSteps(); },
      this);
  if (failure)
    std::rethrow_exception(failure);
  check(status);
  return nb::tuple(results);
}

void bindPrograms(nb::module_ &module) {
  using Views = std::vector<std::optional<View::Written>>;
  nb::class_<Program>(module, "Program")
      .def("__init__",
           [](Program *self, size_t symbols,
              const std::vector<SizeTable::Written> &formulas,
              const Views &inputs, const Views &outputs, std::vector<int> slots,
              const std::vector<Step::Written> &steps, nb::callable layOut) {
             new (self) Program{SizeTable(symbols, formulas),
                                toViews(inputs),
                                toViews(outputs),
                                std::move(slots),
                                std::vector<Step>(steps.begin(), steps.end()),
                                std::move(layOut)};
           })
      .def("__call__", [](const Program &self, const nb::args &given) {
        return Run(self, given).finish();
      });
}

} // namespace mc2::python
