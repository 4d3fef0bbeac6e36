#include "python/native/PyTorch.h"

#include <dlfcn.h>

namespace mc2::python {

namespace {

/// The start of DLPack's exchange table, in version 1.
struct ExchangeTable {
  uint32_t major, minor;
  const ExchangeTable *older;
  void *allocate, *exportOwned, *importOwned;
  int (*exportView)(void *object, nb::dlpack::dltensor *view);
  int (*findStream)(int32_t deviceType, int32_t device, void **stream);
};

using RangeFunction = void (*)(int64_t begin, int64_t end, void *closure);
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain,
                                RangeFunction, void *closure);

} // namespace

static void runOnThreads(void *parallelFor, int32_t count,
                         void (*work)(void *, int32_t), void *job) {
  auto runRange = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index)
      work(job, static_cast<int32_t>(index));
  };
  RangeFunction forward = [](int64_t begin, int64_t end, void *function) {
    (*static_cast<decltype(runRange) *>(function))(begin, end);
  };
  // Each index takes what tasks are left, so running one twice does no harm.
  if (reinterpret_cast<ParallelFor>(parallelFor)(0, count, 1, forward,
                                                 &runRange) != 0)
    runRange(0, 1);
}

nb::object toTuple(std::span<const int64_t> sizes) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(sizes)));
  if (!tuple)
    throw nb::python_error();
  for (Py_ssize_t place = 0; int64_t size : sizes)
    PyTuple_SET_ITEM(tuple.ptr(), place++, nb::int_(size).release().ptr());
  return tuple;
}

PyTorch::PyTorch(nb::handle module)
    : tensorType(module.attr("Tensor")),
      parameterType(module.attr("nn").attr("Parameter")),
      newEmpty(tensorType.attr("new_empty")),
      dtypeName(nb::steal(PyUnicode_InternFromString("dtype"))),
      emptyFunction(module.attr("empty")),
      stridedFunction(module.attr("empty_strided")),
      cpu(module.attr("device")("cpu")), boolType(module.attr("bool")),
      keywords(nb::make_tuple("dtype", "device")) {
  std::array names{"float32",       "bfloat16",   "float16", "float64",
                   "int8",          "int16",      "int32",   "int64",
                   "uint8",         "uint16",     "uint32",  "uint64",
                   "float8_e4m3fn", "float8_e5m2"};
  for (size_t type = 0; type < types.size(); ++type)
    types[type] = module.attr(names[type]);

  nb::object capsule =
      nb::getattr(tensorType, "__dlpack_c_exchange_api__", nb::none());
  const ExchangeTable *table = nullptr;
  if (nb::isinstance<nb::capsule>(capsule))
    table = static_cast<const ExchangeTable *>(
        nb::borrow<nb::capsule>(capsule).data());
  while (table && table->major != 1)
    table = table->older;
  nb::str path(module.attr("_C").attr("__file__"));
  void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  auto find = [&](const char *name) {
    return library ? dlsym(library, name) : nullptr;
  };
  parallelFor = find("torch_parallel_for");
  countThreads =
      reinterpret_cast<decltype(countThreads)>(find("torch_get_num_threads"));
  if (!table || !table->exportView || !parallelFor || !countThreads)
    runtime::fail(MC2_NOT_SUPPORTED,
                  "PyTorch {} is too old: mc2 needs 2.11 or later",
                  textOf(module.attr("__version__")));
  toDLTensor = table->exportView;
  findStream = table->findStream;
}

// Never destroyed: Python is gone by then.
static const PyTorch *instance = nullptr;

const PyTorch &PyTorch::get() {
  if (!instance)
    instance = new PyTorch(nb::module_::import_("torch"));
  return *instance;
}

const PyTorch *PyTorch::of(nb::handle object) {
  if (!instance) {
    // Tensors have no buffers, so an old PyTorch is no hindrance to NumPy.
    if (PyObject_CheckBuffer(object.ptr()))
      return nullptr;
    nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!module || !nb::hasattr(module, "Tensor") ||
        !nb::isinstance(object, module.attr("Tensor")))
      return nullptr;
    instance = new PyTorch(module);
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject *>(
                                              instance->tensorType.ptr()))
             ? instance
             : nullptr;
}

bool PyTorch::haveOneFloatType(nb::handle left, nb::handle right) const {
  if (!isPlain(left) || !isPlain(right))
    return false;
  nb::object type = left.attr(dtypeName);
  return type.is(right.attr(dtypeName)) &&
         (type.is(types[MC2_F32]) || type.is(types[MC2_BF16]) ||
          type.is(types[MC2_F16]));
}

std::optional<nb::dlpack::dltensor>
PyTorch::tryToInspect(nb::handle tensor) const {
  nb::dlpack::dltensor view;
  if (toDLTensor(tensor.ptr(), &view) == 0 &&
      (view.device.device_type == nb::device::cpu::value ||
       view.device.device_type == nb::device::cuda::value))
    return view;
  PyErr_Clear();
  return std::nullopt;
}

nb::dlpack::dltensor PyTorch::inspect(nb::handle tensor,
                                      std::string_view name) const {
  if (std::optional<nb::dlpack::dltensor> view = tryToInspect(tensor))
    return *view;
  nb::object device = tensor.attr("device");
  bool isCuda = tensor.attr("is_cuda").is(Py_True) &&
                nb::module_::import_("torch.version").attr("hip").is_none();
  if (!device.equal(cpu) && !isCuda)
    runtime::reject("{} is on the device '{}', but mc2 runs on the CPU and on "
                    "NVIDIA's GPUs",
                    name, textOf(device));
  throw WrongType("{} is a {} of {} with the layout {}, but must be a plain, "
                  "strided tensor",
                  name, nb::inst_name(tensor).c_str(),
                  textOf(tensor.attr("dtype")), textOf(tensor.attr("layout")));
}

nb::object PyTorch::emptyLike(nb::handle tensor,
                              std::span<const int64_t> sizes) const {
  return newEmpty(tensor, toTuple(sizes));
}

nb::object PyTorch::empty(mc2_dtype type, bool isBool,
                          std::span<const int64_t> sizes, int device) const {
  nb::object shape = toTuple(sizes);
  nb::object place =
      device == onHost ? cpu : cpu.type()(nb::str("cuda"), device);
  std::array arguments{shape.ptr(), (isBool ? boolType : types[type]).ptr(),
                       place.ptr()};
  PyObject *tensor = PyObject_Vectorcall(emptyFunction.ptr(), arguments.data(),
                                         1, keywords.ptr());
  if (!tensor)
    throw nb::python_error();
  return nb::steal(tensor);
}

nb::object PyTorch::emptyStrided(mc2_dtype type, bool isBool,
                                 std::span<const int64_t> sizes,
                                 std::span<const int64_t> strides) const {
  return stridedFunction(toTuple(sizes), toTuple(strides),
                         nb::arg("dtype") = isBool ? boolType : types[type],
                         nb::arg("device") = cpu);
}

void *PyTorch::currentStream(int device) const {
  void *stream = nullptr;
  if (findStream(nb::device::cuda::value, device, &stream) != 0)
    throw nb::python_error();
  return stream;
}

void PyTorch::lendThreads() const {
  uint32_t threads = 1;
  countThreads(&threads);
  check(mc2_set_thread_pool(runOnThreads, parallelFor,
                            static_cast<int32_t>(threads)));
}

} // namespace mc2::python
