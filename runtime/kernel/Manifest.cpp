#include "runtime/kernel/Manifest.h"

#include "abi/ElementTypes.h"
#include "abi/ManifestKeys.h"
#include "runtime/kernel/Migration.h"
#include "runtime/support/Error.h"
#include "runtime/support/Hash.h"
#include "runtime/support/Json.h"
#include "runtime/support/Sizes.h"
#include "runtime/threads/Cpu.h"

#include <fmt/format.h>
#include <span>

namespace mc2::runtime {

using nlohmann::json;

static constexpr size_t maxManifestBytes = 64 << 20;
/// Of the dimensions and of the parameters of a kernel, the steps from a size
/// to those that it follows from, and the sides of a packed panel.
static constexpr int maxCount = 4096;

const Packer *Variant::packerFor(std::string_view argument) const {
  auto found = std::ranges::find(packers, argument, &Packer::argument);
  return found == packers.end() ? nullptr : &*found;
}

int64_t Formula::evaluate(int64_t leftSize, int64_t rightSize) const {
  if (operation == '/')
    return rightSize > 0 ? leftSize / rightSize : 0;
  int64_t size = 0;
  bool overflows =
      operation == '*'   ? __builtin_mul_overflow(leftSize, rightSize, &size)
      : operation == '+' ? __builtin_add_overflow(leftSize, rightSize, &size)
                         : __builtin_sub_overflow(leftSize, rightSize, &size);
  return overflows ? 0 : std::max<int64_t>(size, 0);
}

const Variant &Kernel::variantFor(std::string_view target) const {
  if (!target.empty())
    target = requireTarget(target);
  std::span<const std::string_view> wanted(&target, 1);
  if (target.empty())
    wanted = supportedTargets();
  for (std::string_view name : wanted)
    if (auto found = std::ranges::find(variants, name, &Variant::target);
        found != variants.end())
      return *found;

  std::vector<std::string_view> built;
  built.reserve(variants.size());
  for (const Variant &variant : variants)
    built.emplace_back(variant.target);
  reject("{} was compiled for {}, not for {}{}", op, fmt::join(built, ", "),
         fmt::join(wanted, " or "),
         target == cudaTarget ? "; add cuda to the --target of ops-compile"
                              : "");
}

size_t Kernel::parameterIndex(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const Parameter &parameter : parameters) {
    if (parameter.name == name)
      return names.size();
    names.emplace_back(parameter.name);
  }
  reject("{} has no tensor '{}'; it has {}", op, name, fmt::join(names, ", "));
}

size_t Kernel::firstResult() const {
  return std::ranges::count(parameters, false, &Parameter::isResult);
}

bool Kernel::worksInPlace() const {
  return std::ranges::any_of(parameters, [](const Parameter &parameter) {
    return parameter.overwrites.has_value();
  });
}

static void require(bool holds, std::string_view what) {
  if (!holds)
    reject("the library's manifest is damaged: {}", what);
}

/// An integer in [0, limit).
static int readIndex(const json &value, size_t limit) {
  require(value.is_number_unsigned() && value.get<uint64_t>() < limit,
          fmt::format("{} is no index below {}", value.dump(), limit));
  return value.get<int>();
}

static std::optional<int> readIndex(const json &object, const char *field,
                                    size_t limit) {
  if (!object.contains(field))
    return std::nullopt;
  return readIndex(object[field], limit);
}

static int64_t readSize(const json &value, int64_t min,
                        int64_t max = maxElements) {
  require(value.is_number_unsigned() && value >= min && value <= max,
          fmt::format("{} is no size from {} to {}", value.dump(), min, max));
  return value.get<int64_t>();
}

static int64_t readBits(const json &value) {
  require(value.is_number_integer(),
          value.dump() + " is no integer of 64 bits");
  return value.get<int64_t>();
}

static Dimension readDimension(const json &object, size_t dimensions,
                               size_t parameters) {
  Dimension dimension;
  if (object.contains(key::size))
    dimension.size = readSize(object[key::size], 0);
  if (object.contains(key::leaf))
    dimension.leaf = readSize(object[key::leaf], MC2_TENSOR_CORE_ORDER);
  dimension.totalOf = readIndex(object, key::totalOf, dimensions);
  dimension.shareOf = readIndex(object, key::shareOf, dimensions);
  dimension.isReplicated = object.value(key::replicated, false);
  dimension.sumOf = readIndex(object, key::sumOf, parameters);
  if (object.contains(key::formula)) {
    const json &formula = object[key::formula];
    std::string operation = formula.at(1);
    require(operation.size() == 1 && operation.find_first_of("+-*/") == 0,
            "unknown operation in " + formula.dump());
    dimension.formula = {readIndex(formula.at(0), dimensions), operation[0],
                         readIndex(formula.at(2), dimensions)};
  }
  return dimension;
}

static Parameter readParameter(const json &object, size_t dimensions,
                               size_t earlierParameters) {
  Parameter parameter;
  parameter.name = object.at(key::name);
  std::optional<mc2_dtype> type =
      parseDType(object.at(key::type).get<std::string>());
  require(type.has_value(), "unknown type " + object[key::type].dump());
  parameter.type = type.value_or(MC2_F32);
  for (const json &dim : object.at(key::dims))
    parameter.dims.push_back(readIndex(dim, dimensions));
  size_t rank = parameter.dims.size();
  require(rank <= MC2_MAX_DIMS,
          fmt::format("{} has {} dimensions", parameter.name, rank));
  parameter.isResult = object.value(key::result, false);
  parameter.isOptional = object.value(key::optional, false);
  parameter.defaultBits = readBits(object.value(key::defaultBits, json(0)));
  parameter.takesAnyRowStrides = object.value(key::anyRowStrides, false);
  parameter.shardAxis = readIndex(object, key::shardAxis, rank);
  parameter.isReplicated = object.value(key::replicated, false);
  parameter.columnAxis = readIndex(object, key::columnAxis, rank);
  require(!parameter.columnAxis || rank == 2 ||
              (rank == 3 && parameter.columnAxis == 2),
          "packed weights are no matrix");
  parameter.overwrites = readIndex(object, key::overwrites, earlierParameters);
  return parameter;
}

static mc2_entry_function findEntry(const mc2_library &library,
                                    const json &object) {
  std::string name = object.at(key::entry);
  for (const mc2_entry &entry : std::span(library.entries, library.entry_count))
    if (name == entry.name)
      return entry.function;
  reject("the library lacks '{}', which its manifest names", name);
}

static Variant readVariant(const mc2_library &library, const json &object) {
  Variant variant{object.at(key::target), findEntry(library, object), {}};
  for (const json &packer : object.at(key::packers))
    variant.packers.push_back(
        {packer.at(key::argument),
         {readSize(packer.at(key::panelColumns), 1, maxCount),
          readSize(packer.at(key::rowGroup), 1, maxCount)},
         findEntry(library, packer)});
  return variant;
}

static void checkParameters(const Kernel &kernel) {
  const std::vector<Parameter> &all = kernel.parameters;
  require(kernel.communicates || !all.empty(),
          kernel.op + " has no parameters");
  require(std::ranges::is_sorted(all, {}, &Parameter::isResult),
          kernel.op + " has an argument after a result");
  for (const Parameter &parameter : all) {
    require(!parameter.isResult ||
                (!parameter.columnAxis && !parameter.isReplicated),
            "the result " + parameter.name + " is packed or replicated");
    if (!parameter.overwrites)
      continue;
    const Parameter &input = all[*parameter.overwrites];
    require(parameter.isResult && !input.isResult && !input.isOptional &&
                input.type == parameter.type && input.dims == parameter.dims,
            parameter.name + " cannot overwrite " + input.name);
  }
  for (const Dimension &dimension : kernel.dimensions)
    require(!dimension.sumOf || !all[*dimension.sumOf].isResult,
            kernel.op + " takes a size from the elements of a result");
}

/// Callers follow these rules to allocate results, and must come to an end.
static void checkSizeRules(const Kernel &kernel) {
  std::vector<bool> isGiven(kernel.dimensions.size());
  for (const Parameter &parameter : kernel.parameters)
    for (int dimension : parameter.dims)
      if (!parameter.isResult && !parameter.isOptional)
        isGiven[dimension] = true;
  for (const Parameter &parameter : kernel.parameters) {
    if (!parameter.isResult)
      continue;
    std::vector<int> open = parameter.dims;
    for (int steps = 0; !open.empty(); ++steps) {
      require(steps < maxCount,
              "the shape of " + parameter.name + " follows from itself");
      int dimension = open.back();
      open.pop_back();
      const Dimension &facts = kernel.dimensions[dimension];
      if (facts.size || isGiven[dimension])
        continue;
      if (std::optional<int> other =
              facts.totalOf ? facts.totalOf : facts.shareOf)
        open.push_back(*other);
      else if (facts.formula)
        open.insert(open.end(), {facts.formula->left, facts.formula->right});
    }
  }
}

static Kernel readKernel(const mc2_library &library, const json &object) {
  Kernel kernel;
  kernel.op = object.at(key::op);
  kernel.communicates = object.at(key::communicates);
  kernel.isRestartable = object.value(key::restartable, false);
  const json &dimensions = object.at(key::dimensions);
  const json &parameters = object.at(key::parameters);
  require(std::max(dimensions.size(), parameters.size()) <= maxCount,
          fmt::format(
              "{} has {} dimensions and {} parameters, but may have {} of each",
              kernel.op, dimensions.size(), parameters.size(), maxCount));
  for (const json &dimension : dimensions)
    kernel.dimensions.push_back(
        readDimension(dimension, dimensions.size(), parameters.size()));
  for (const json &parameter : parameters)
    kernel.parameters.push_back(
        readParameter(parameter, dimensions.size(), kernel.parameters.size()));
  checkParameters(kernel);
  checkSizeRules(kernel);
  for (const json &variant : object.at(key::variants))
    kernel.variants.push_back(readVariant(library, variant));
  return kernel;
}

static bool takeTheSame(const Kernel &left, const Kernel &right) {
  return left.communicates == right.communicates &&
         left.parameters.size() == right.parameters.size() &&
         left.firstResult() == right.firstResult();
}

static json parseManifest(const char *text) {
  try {
    return parseJson(text, maxManifestBytes);
  } catch (const Error &error) {
    reject("the library's manifest is damaged: {}", error.what());
  }
}

KernelsByOp readManifest(const mc2_library &library) {
  if (library.abi_version < 1 || library.abi_version > MC2_KERNEL_ABI_VERSION)
    reject("the library has kernel ABI version {}, but this runtime has {}",
           library.abi_version, static_cast<int>(MC2_KERNEL_ABI_VERSION));
  json manifest = parseManifest(library.manifest);
  KernelsByOp kernels;
  std::optional<uint64_t> wholeLibrary;
  try {
    // Its plans would come from this runtime, and so would be in the wrong
    // order.
    if (int64_t version = readSize(manifest.at(key::contractVersion), 1);
        version > MC2_CONTRACT_VERSION)
      reject(
          "the library follows version {} of the numerics contract, but this "
          "runtime has {}",
          version, static_cast<int>(MC2_CONTRACT_VERSION));
    for (const json &object : manifest.at(key::kernels)) {
      Kernel kernel = readKernel(library, object);
      if (std::string code = object.value(key::code, ""); !code.empty()) {
        kernel.code = hashOf(std::as_bytes(std::span(code)));
      } else if (kernel.communicates) {
        if (!wholeLibrary)
          wholeLibrary = digestOfLibrary(library);
        kernel.code = *wholeLibrary;
        inferReplication(kernel);
      }
      std::vector<Kernel> &others = kernels[kernel.op];
      require(others.empty() || takeTheSame(others.front(), kernel),
              "the kernels of " + kernel.op + " take different tensors");
      others.push_back(std::move(kernel));
    }
  } catch (const json::exception &error) {
    require(false, error.what());
  }
  return kernels;
}

} // namespace mc2::runtime
