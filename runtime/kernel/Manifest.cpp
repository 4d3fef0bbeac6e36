#include "runtime/kernel/Manifest.h"

#include "runtime/support/DType.h"
#include "runtime/support/Error.h"
#include "runtime/threads/Cpu.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <span>

namespace mc2::runtime {

using nlohmann::json;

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
    requireTarget(target);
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
  reject("{} was compiled for {}, not for {}", op, fmt::join(built, ", "),
         fmt::join(wanted, " or "));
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

static std::optional<int> readIndex(const json &object, const char *key,
                                    size_t limit) {
  if (!object.contains(key))
    return std::nullopt;
  return readIndex(object[key], limit);
}

static int64_t readSize(const json &value, int64_t min) {
  require(value.get<int64_t>() >= min,
          fmt::format("{} is less than {}", value.dump(), min));
  return value.get<int64_t>();
}

static Dimension readDimension(const json &object, size_t dimensions,
                               size_t parameters) {
  Dimension dimension;
  if (object.contains("size"))
    dimension.size = readSize(object["size"], 0);
  if (object.contains("leaf"))
    dimension.leaf = readSize(object["leaf"], 1);
  dimension.totalOf = readIndex(object, "total_of", dimensions);
  dimension.shareOf = readIndex(object, "share_of", dimensions);
  dimension.sumOf = readIndex(object, "sum_of", parameters);
  if (object.contains("formula")) {
    const json &formula = object["formula"];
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
  parameter.name = object.at("name");
  std::optional<mc2_dtype> type =
      parseDType(object.at("type").get<std::string>());
  require(type.has_value(), "unknown type " + object["type"].dump());
  parameter.type = type.value_or(MC2_F32);
  for (const json &dim : object.at("dims"))
    parameter.dims.push_back(readIndex(dim, dimensions));
  size_t rank = parameter.dims.size();
  require(rank <= MC2_MAX_DIMS,
          fmt::format("{} has {} dimensions", parameter.name, rank));
  parameter.isResult = object.value("result", false);
  parameter.isOptional = object.value("optional", false);
  parameter.defaultBits = object.value("default_bits", int64_t{0});
  parameter.takesAnyRowStrides = object.value("any_row_strides", false);
  parameter.shardAxis = readIndex(object, "shard_axis", rank);
  parameter.columnAxis = readIndex(object, "column_axis", rank);
  require(!parameter.columnAxis || rank == 2 ||
              (rank == 3 && parameter.columnAxis == 2),
          "packed weights are no matrix");
  parameter.overwrites = readIndex(object, "overwrites", earlierParameters);
  return parameter;
}

static mc2_entry_function findEntry(const mc2_library &library,
                                    const json &object) {
  std::string name = object.at("entry");
  for (const mc2_entry &entry : std::span(library.entries, library.entry_count))
    if (name == entry.name)
      return entry.function;
  reject("the library lacks '{}', which its manifest names", name);
}

static Variant readVariant(const mc2_library &library, const json &object) {
  Variant variant{object.at("target"), findEntry(library, object), {}};
  for (const json &packer : object.at("packers"))
    variant.packers.push_back({packer.at("argument"),
                               {readSize(packer.at("panel_columns"), 1),
                                readSize(packer.at("row_group"), 1)},
                               findEntry(library, packer)});
  return variant;
}

static Kernel readKernel(const mc2_library &library, const json &object) {
  Kernel kernel;
  kernel.op = object.at("op");
  kernel.communicates = object.at("communicates");
  kernel.isRestartable = object.value("restartable", false);
  const json &dimensions = object.at("dimensions");
  const json &parameters = object.at("parameters");
  for (const json &dimension : dimensions)
    kernel.dimensions.push_back(
        readDimension(dimension, dimensions.size(), parameters.size()));
  for (const json &parameter : parameters)
    kernel.parameters.push_back(
        readParameter(parameter, dimensions.size(), kernel.parameters.size()));
  require(kernel.communicates || !kernel.parameters.empty(),
          kernel.op + " has no parameters");
  for (const json &variant : object.at("variants"))
    kernel.variants.push_back(readVariant(library, variant));
  return kernel;
}

std::vector<Kernel> readManifest(const mc2_library &library) {
  if (library.abi_version != MC2_KERNEL_ABI_VERSION)
    reject("the library has kernel ABI version {}, but this runtime has {}",
           library.abi_version, static_cast<int>(MC2_KERNEL_ABI_VERSION));
  std::vector<Kernel> kernels;
  try {
    json manifest = json::parse(library.manifest);
    for (const json &kernel : manifest.at("kernels"))
      kernels.push_back(readKernel(library, kernel));
  } catch (const json::exception &error) {
    require(false, error.what());
  }
  return kernels;
}

} // namespace mc2::runtime
