#include "python/native/Shortcuts.h"

#include "python/native/Operand.h"

#include <nanobind/stl/string.h>

namespace mc2::python {

namespace {

/// A tensor of floats on the host, with elements, all of which lie in order.
struct Dense {
  static std::optional<Dense> of(nb::handle object);
  mc2_tensor asMatrix() const;
  int64_t columns() const { return shape.back(); }

  nb::handle object;
  void *data;
  mc2_dtype type;
  std::span<const int64_t> shape;
  int64_t elements;
};

struct Bundled {
  Bundled(uintptr_t address, std::string op)
      // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives no other form.
      : library(reinterpret_cast<const mc2_library *>(address)),
        op(std::move(op)) {}
  /// Runs the op on `operands` and a result that has the leading dimensions of
  /// `x`, and then `last`. As the op sees it, the result has `dims` dimensions.
  nb::object run(const Dense &x,
                 std::initializer_list<const mc2_tensor *> operands,
                 std::optional<int64_t> last, int dims) const;

  const mc2_library *library;
  std::string op;
};

} // namespace

std::optional<Dense> Dense::of(nb::handle object) {
  const PyTorch &torch = PyTorch::get();
  if (!torch.isPlain(object))
    return std::nullopt;
  std::optional<nb::dlpack::dltensor> view = torch.tryToInspect(object);
  if (!view || view->device.device_type != nb::device::cpu::value ||
      view->ndim == 0 || view->ndim > Array::maxDims)
    return std::nullopt;
  mc2_dtype type = MC2_F32;
  using Code = nb::dlpack::dtype_code;
  auto code = static_cast<Code>(view->dtype.code);
  if (view->dtype.bits == 16 && (code == Code::Bfloat || code == Code::Float))
    type = code == Code::Bfloat ? MC2_BF16 : MC2_F16;
  else if (view->dtype != nb::dtype<float>())
    return std::nullopt;
  int64_t elements = 1;
  for (int axis = view->ndim; axis--; elements *= view->shape[axis])
    if (view->shape[axis] != 1 && view->strides[axis] != elements)
      return std::nullopt;
  std::byte *data = static_cast<std::byte *>(view->data) + view->byte_offset;
  if (elements == 0 ||
      reinterpret_cast<uintptr_t>(data) % (view->dtype.bits / 8))
    return std::nullopt;
  return Dense{object, data, type, std::span(view->shape, view->ndim),
               elements};
}

mc2_tensor Dense::asMatrix() const {
  return {data, type, 2, {elements / columns(), columns()}};
}

nb::object Bundled::run(const Dense &x,
                        std::initializer_list<const mc2_tensor *> operands,
                        std::optional<int64_t> last, int dims) const {
  std::array<int64_t, Array::maxDims> shape{};
  std::ranges::copy(x.shape, shape.begin());
  shape[x.shape.size() - 1] = last.value_or(0);
  const PyTorch &torch = PyTorch::get();
  nb::object result =
      torch.emptyLike(x.object, {shape.data(), x.shape.size() - !last});
  mc2_tensor y = x.asMatrix();
  y.data = torch.inspect(result, "the result").data;
  y.dims = dims;
  y.sizes[1] = last.value_or(0);

  std::array<const mc2_tensor *, 5> tensors{};
  *std::ranges::copy(operands, tensors.begin()).out = &y;
  torch.lendThreads();
  callWithoutGil(mc2_call, library, op.c_str(), nullptr, tensors.data(),
                 static_cast<int32_t>(operands.size() + 1));
  return result;
}

/// `attempt` takes the positional arguments, and gives null to decline.
template <typename Attempt>
static nb::object makeKernel(const nb::callable &otherwise,
                             const Attempt &attempt) {
  return nb::cpp_function([=](const nb::args &given, const nb::kwargs &named) {
    nb::object result = named.empty() ? attempt(given) : nb::object();
    if (!result)
      result =
          nb::steal(PyObject_Call(otherwise.ptr(), given.ptr(), named.ptr()));
    if (!result)
      throw nb::python_error();
    return result;
  });
}

static bool isNumber(nb::handle object, int number) {
  return PyLong_CheckExact(object.ptr()) && object.equal(nb::int_(number));
}

/// `stock` takes the keys first. `constant` makes an f32 tensor of a number.
/// With `squares`, the call is `pow(x, 2)`.
static nb::object exactKernel(const nb::callable &otherwise,
                              const nb::callable &stock, const nb::object &keys,
                              const nb::callable &constant, bool squares) {
  return makeKernel(otherwise, [=](const nb::args &given) {
    if (given.size() != 2 || (squares && !isNumber(given[1], 2)))
      return nb::object();
    nb::object left = given[0], right = given[squares ? 0 : 1];
    // The two zeros would be one key in the cache of constants.
    if (PyFloat_CheckExact(right.ptr()) && PyFloat_AS_DOUBLE(right.ptr()) != 0)
      right = constant(right);
    return PyTorch::get().haveOneFloatType(left, right)
               ? stock(keys, left, right)
               : nb::object();
  });
}

static nb::object routineKernel(const nb::callable &otherwise,
                                uintptr_t library, const std::string &name) {
  return makeKernel(
      otherwise, [op = Bundled(library, name)](const nb::args &given) {
        std::optional<Dense> x = Dense::of(given[0]);
        // Short rows would leave the vectors empty.
        if (!x || given.size() != 1 || (x->columns() < 64 && x->elements > 64))
          return nb::object();
        mc2_tensor matrix = x->asMatrix();
        return op.run(*x, {&matrix}, x->columns(), 2);
      });
}

/// For `op(x, [-1], keepdim)`.
static nb::object rowKernel(const nb::callable &otherwise, uintptr_t library,
                            const std::string &name) {
  return makeKernel(otherwise, [op = Bundled(library, name)](
                                   const nb::args &given) {
    std::optional<Dense> x = Dense::of(given[0]);
    if (!x || given.size() < 2 || !PyList_Check(given[1].ptr()) ||
        PyList_Size(given[1].ptr()) != 1 || !isNumber(given[1][0], -1))
      return nb::object();
    bool keepsDim = given.size() > 2 && given[2].is(Py_True);
    mc2_tensor matrix = x->asMatrix();
    return op.run(*x, {&matrix}, keepsDim ? std::optional(1) : std::nullopt, 1);
  });
}

/// `prepare` takes the operands. It gives None if anything in PyTorch has to
/// see the call, and otherwise the weights, which may be packed.
static nb::object linearKernel(const nb::callable &otherwise, uintptr_t library,
                               const nb::callable &prepare) {
  return makeKernel(otherwise, [=, op = Bundled(library, "matmul")](
                                   const nb::args &given) {
    nb::handle term = given.size() > 2 ? nb::handle(given[2]) : Py_None;
    nb::object weights = prepare(given[0], given[1], term);
    if (weights.is_none())
      return nb::object();
    std::optional<Dense> x = Dense::of(given[0]), bias = Dense::of(term);
    mc2_tensor w{};
    if (nb::isinstance<Packed>(weights)) {
      Operand operand;
      operand.take(nb::cast<const Packed &>(weights));
      w = operand.tensor;
    } else if (auto live = Dense::of(weights);
               live && live->shape.size() == 2) {
      int64_t terms = live->columns();
      w = {live->data, live->type, 2, {terms, live->shape[0]}, {1, terms}};
    }
    if (!x || w.dims != 2 || w.dtype != x->type || w.sizes[0] != x->columns())
      return nb::object();
    bool biasFits = bias && bias->type == x->type && bias->shape.size() == 1 &&
                    bias->columns() == w.sizes[1];
    if (!term.is_none() && !biasFits)
      return nb::object();
    mc2_tensor matrix = x->asMatrix();
    mc2_tensor row{bias ? bias->data : nullptr, x->type, 1, {w.sizes[1]}};
    return op.run(*x, {&matrix, &w, bias ? &row : nullptr, nullptr}, w.sizes[1],
                  2);
  });
}

void bindShortcuts(nb::module_ &module) {
  module.def("exact_kernel", exactKernel);
  module.def("routine_kernel", routineKernel);
  module.def("row_kernel", rowKernel);
  module.def("linear_kernel", linearKernel);
}

} // namespace mc2::python
