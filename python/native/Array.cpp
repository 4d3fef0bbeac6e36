#include "python/native/Array.h"

#include "abi/ElementTypes.h"
#include "python/native/DLPack.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <sys/mman.h>

namespace mc2::python {

static nb::handle helpers() {
  // An import lets go of the GIL. Within a static's initialiser, another thread
  // would then wait for the static while it holds the GIL.
  static nb::handle module;
  if (!module)
    module = nb::module_::import_("mc2._arrays").release();
  return module;
}

static nb::object cudaHelper(const char *name) {
  return nb::module_::import_("mc2._cuda_arrays").attr(name);
}

/// `kind` is the letter with which the type's name begins.
static std::optional<mc2_dtype> findType(char kind, int64_t bytes) {
  for (size_t type = 0; type < mc2::dtypeTraits.size(); ++type)
    if (mc2::dtypeTraits[type].name.front() == kind &&
        mc2::dtypeTraits[type].bytes == bytes)
      return static_cast<mc2_dtype>(type);
  return std::nullopt;
}

[[noreturn]] static void refuseType(std::string_view name, nb::handle object) {
  throw WrongType("{} has the type {}, which mc2 does not take", name,
                  textOf(object.attr("dtype")));
}

void Array::Release::operator()(Py_buffer *view) const {
  PyBuffer_Release(view);
  delete view;
}

Array::Array(nb::handle given, std::string_view name)
    : owner(nb::borrow(given)), name(name), torch(PyTorch::of(given)) {
  static nb::handle numpyArray, numbers;
  if (torch) {
    static nb::handle isNegated = PyUnicode_InternFromString("is_neg");
    isCopy = owner.attr(isNegated)().is(Py_True);
    if (isCopy)
      owner = owner.attr("resolve_neg")();
  } else {
    if (!numpyArray) {
      numbers = nb::object(helpers().attr("Numbers")).release();
      numpyArray = nb::object(helpers().attr("np").attr("ndarray")).release();
    }
    isFromNumbers = given.type().is(numbers);
    if (!given.type().is(numpyArray) && !isFromNumbers) {
      nb::object view =
          helpers().attr("view")(given, nb::str(name.data(), name.size()));
      if (view.is_none())
        device = 0; // The loan will say which card it is.
      else
        foreign = std::exchange(owner, view);
    }
  }
  if (!read())
    copyToDense();
}

void Array::setDims(int64_t count) {
  if (count > maxDims)
    runtime::reject("{} has {} dimensions, but may have at most {}", name,
                    count, maxDims);
  dims = count;
}

void Array::readView(const nb::dlpack::dltensor &view) {
  using Code = nb::dlpack::dtype_code;
  auto code = static_cast<Code>(view.dtype.code);
  isBool = code == Code::Bool;
  char kind = code == Code::Float            ? 'f'
              : code == Code::Bfloat         ? 'b'
              : code == Code::Int            ? 'i'
              : code == Code::UInt || isBool ? 'u'
                                             : '?';
  // DLPack has a code for each kind of fp8.
  std::optional<mc2_dtype> found = view.dtype.code == 10 ? MC2_F8E4M3FN
                                   : view.dtype.code == 12
                                       ? MC2_F8E5M2
                                       : findType(kind, view.dtype.bits / 8);
  if (!found || view.dtype.lanes != 1)
    refuseType(name, owner);
  type = *found;
  data = static_cast<std::byte *>(view.data) + view.byte_offset;
  device = view.device.device_type == nb::device::cpu::value
               ? onHost
               : view.device.device_id;
  setDims(view.ndim);
  std::copy_n(view.shape, dims, sizes.begin());
  for (size_t axis = 0; axis < dims; ++axis)
    strides[axis] = view.strides ? view.strides[axis] : elements(axis + 1);
}

void Array::readLoan() {
  loan = cudaHelper("borrow")(owner, nb::str(name.data(), name.size()));
  Loan lent = readCapsule(loan, name);
  readView(lent.view);
  isReadOnly = lent.isReadOnly;
}

bool Array::readBuffer() {
  buffer.reset(new Py_buffer{});
  // NumPy has no format for types that other packages add.
  std::optional<mc2_dtype> added;
  if (PyObject_GetBuffer(owner.ptr(), buffer.get(), PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    added = mc2::parseDType(textOf(helpers().attr("added_type")(owner)));
    if (!added ||
        PyObject_GetBuffer(owner.ptr(), buffer.get(), PyBUF_STRIDES) != 0) {
      PyErr_Clear();
      refuseType(name, owner);
    }
  }
  std::string_view format = added ? "" : buffer->format;
  if (format.starts_with('=') || format.starts_with('<'))
    format.remove_prefix(1);
  auto isAmong = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format) != letters.npos;
  };
  isBool = format == "?";
  char kind = isAmong("efd")      ? 'f'
              : isAmong("bhilq")  ? 'i'
              : isAmong("BHILQ?") ? 'u'
                                  : '?';
  std::optional<mc2_dtype> found =
      added ? added : findType(kind, buffer->itemsize);
  if (!found)
    refuseType(name, owner);
  type = *found;
  data = buffer->buf;
  isReadOnly = buffer->readonly;
  setDims(buffer->ndim);
  bool fits = true;
  for (size_t axis = 0; axis < dims; ++axis) {
    sizes[axis] = buffer->shape[axis];
    strides[axis] = buffer->strides[axis] / buffer->itemsize;
    fits &= buffer->strides[axis] % buffer->itemsize == 0;
  }
  return fits;
}

bool Array::read() {
  bool fits = true;
  if (torch)
    readView(torch->inspect(owner, name));
  else if (device != onHost)
    readLoan();
  else
    fits = readBuffer();
  return fits && reinterpret_cast<uintptr_t>(data) % bytesOf(type) == 0;
}

void Array::copyToDense() {
  owner =
      loan ? cudaHelper("dense_copy")(owner, nb::str(name.data(), name.size()))
           : helpers().attr("dense_copy")(owner);
  isCopy = true;
  if (!read() || (loan && !isDense()))
    runtime::reject("{} must be contiguous and aligned, and its copy is not",
                    name);
}

Array Array::copyToHost() const {
  return {helpers().attr("on_host")(owner), name};
}

void Array::prepareToOverwrite() const {
  if (isCopy)
    runtime::reject("{} is to be overwritten, so its rows must be contiguous "
                    "and evenly spaced",
                    name);
  if (isReadOnly)
    runtime::reject("{} is to be overwritten, but is read-only", name);
  if (torch)
    helpers().attr("mark_as_written")(owner);
}

/// A large result is new memory, whose small pages can take longer to fault in
/// than a matmul takes to fill them. NumPy asks for huge pages itself.
static void askForHugePages(void *data, size_t bytes) {
  constexpr size_t hugePage = 2 << 20;
  if (bytes >= 2 * hugePage && std::align(hugePage, hugePage, data, bytes))
    madvise(data, bytes - bytes % hugePage, MADV_HUGEPAGE);
}

Array Array::empty(mc2_dtype newType, bool newIsBool,
                   std::span<const int64_t> newSizes) const {
  Array result;
  result.name = "the result";
  result.torch = torch;
  result.foreign = foreign;
  result.device = device;
  const char *wanted = newIsBool ? "bool" : mc2::nameOf(newType).data();
  if (torch && newType == type && newIsBool == isBool && torch->isPlain(owner))
    result.owner = torch->emptyLike(owner, newSizes);
  else if (torch)
    result.owner = torch->empty(newType, newIsBool, newSizes, device);
  else if (loan)
    result.owner = cudaHelper("empty")(owner, toTuple(newSizes), wanted);
  else
    result.owner = helpers().attr("empty")(toTuple(newSizes), wanted);
  result.read();
  if (torch && device == onHost)
    askForHugePages(result.data, result.elements() * bytesOf(newType));
  // JAX, for one, narrows 64-bit types unless it is told not to.
  if (loan &&
      (result.typeName() != wanted || result.device != device ||
       !std::ranges::equal(result.shape(), newSizes) || !result.isDense()))
    throw WrongType("the result must be contiguous {} on cuda:{}, but the "
                    "library of {} made {} on cuda:{}",
                    wanted, device, name, result.typeName(), result.device);
  return result;
}

nb::object Array::publish() const {
  return foreign ? helpers().attr("like")(foreign, owner) : owner;
}

void Array::chooseThreads() const {
  if (torch)
    torch->lendThreads();
  else
    check(mc2_set_thread_pool(nullptr, nullptr, 0));
}

int64_t Array::elements(size_t axis) const {
  return std::reduce(sizes.begin() + axis, sizes.begin() + dims, int64_t{1},
                     std::multiplies());
}

std::string_view Array::typeName() const {
  return isBool ? "bool" : mc2::nameOf(type);
}

bool Array::isDense() const {
  int64_t stride = 1;
  for (size_t axis = dims; axis--; stride *= sizes[axis])
    if (sizes[axis] > 1 && strides[axis] != stride)
      return false;
  return true;
}

} // namespace mc2::python
