#include "compiler/artifact/Manifest.h"

#include "abi/ManifestKeys.h"
#include "abi/kernel_abi.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace mc2 {

static json::Value toJsonValue(mlir::Attribute attribute) {
  return TypeSwitch<mlir::Attribute, json::Value>(attribute)
      .Case([](mlir::BoolAttr flag) { return flag.getValue(); })
      .Case([](mlir::IntegerAttr number) {
        return number.getValue().getSExtValue();
      })
      .Case(
          [](mlir::StringAttr text) { return json::fixUTF8(text.getValue()); })
      .Case([](mlir::ArrayAttr list) {
        return json::Array(map_range(list, toJsonValue));
      })
      .Case([](mlir::DictionaryAttr dictionary) { return toJson(dictionary); })
      .Default([](mlir::Attribute) { return nullptr; });
}

json::Object toJson(mlir::DictionaryAttr dictionary) {
  json::Object object;
  for (mlir::NamedAttribute field : dictionary)
    object[field.getName().str()] = toJsonValue(field.getValue());
  return object;
}

namespace {

struct DimensionInfo {
  std::optional<int64_t> size;
};

/// A variant, or one of its packers.
struct EntryInfo {
  std::string entry;
  std::vector<EntryInfo> packers;
};

// LLVM's JSON mapper finds these by argument-dependent lookup.

bool fromJSON(const json::Value &value, DimensionInfo &info, json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map(key::size, info.size);
}

bool fromJSON(const json::Value &value, EntryInfo &info, json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map(key::entry, info.entry) &&
         fields.mapOptional(key::packers, info.packers);
}

} // namespace

static bool fromJSON(const json::Value &value, ParameterInfo &info,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map(key::name, info.name) &&
         fields.map(key::type, info.type) && fields.map(key::dims, info.dims) &&
         fields.mapOptional(key::result, info.result) &&
         fields.mapOptional(key::optional, info.optional) &&
         fields.map(key::columnAxis, info.columnAxis) &&
         fields.map(key::overwrites, info.overwrites);
}

std::string describeType(ArrayRef<ParameterInfo> parameters) {
  if (parameters.empty())
    return "none";
  const std::string &first = parameters.front().type;
  const auto *result =
      std::ranges::find(parameters, true, &ParameterInfo::result);
  return result == parameters.end() || result->type == first
             ? first
             : first + "_" + result->type;
}

std::string describeType(const json::Object &kernel) {
  std::vector<ParameterInfo> parameters;
  json::Path::Root root;
  if (const json::Value *list = kernel.get(key::parameters))
    fromJSON(*list, parameters, root);
  return describeType(parameters);
}

static Expected<KernelInfo> readKernel(const json::Value &value) {
  KernelInfo info;
  std::vector<DimensionInfo> dimensions;
  std::vector<EntryInfo> variants;
  json::Path::Root root("a kernel's manifest");
  json::ObjectMapper fields(value, root);
  if (!fields || !fields.map(key::op, info.op) ||
      !fields.map(key::communicates, info.communicates) ||
      !fields.map(key::parameters, info.parameters) ||
      !fields.map(key::dimensions, dimensions) ||
      !fields.map(key::variants, variants))
    return root.getError();
  auto isKnown = [&](int64_t dim) {
    return dim >= 0 && dim < std::ssize(dimensions);
  };
  if (!all_of(info.parameters, [&](const ParameterInfo &parameter) {
        return all_of(parameter.dims, isKnown) &&
               static_cast<size_t>(parameter.overwrites.value_or(0)) <
                   info.parameters.size();
      }))
    return createStringError("the manifest of '" + info.op +
                             "' has damaged parameters");

  for (const DimensionInfo &dimension : dimensions)
    info.sizes.push_back(dimension.size);
  for (const EntryInfo &variant : variants) {
    info.entries.push_back(variant.entry);
    for (const EntryInfo &packer : variant.packers)
      info.entries.push_back(packer.entry);
  }
  return info;
}

Error Manifest::add(json::Value kernel) {
  Expected<KernelInfo> info = readKernel(kernel);
  if (!info)
    return info.takeError();
  for (const KernelInfo &other : kernels) {
    if (other.op != info->op)
      continue;
    if (other.type() == info->type())
      return createStringError(
          formatv("op '{0}' is defined twice for the type {1}", info->op,
                  info->type())
              .str());
    if (other.communicates != info->communicates ||
        !std::ranges::equal(other.parameters, info->parameters, {},
                            &ParameterInfo::name, &ParameterInfo::name))
      return createStringError(
          formatv("op '{0}' takes other arguments for {1} than for {2}",
                  info->op, info->type(), other.type())
              .str());
  }
  kernels.push_back(std::move(*info));
  objects.push_back(std::move(kernel));
  return Error::success();
}

Error Manifest::merge(StringRef text) {
  Expected<json::Value> parsed = json::parse(text);
  if (!parsed)
    return parsed.takeError();
  json::Object *root = parsed->getAsObject();
  json::Array *list = root ? root->getArray(key::kernels) : nullptr;
  if (!list)
    return createStringError("its manifest lists no kernels");
  if (int64_t version = root->getInteger(key::abiVersion).value_or(0);
      version < 1 || version > MC2_KERNEL_ABI_VERSION)
    return createStringError(
        formatv("it has kernel ABI version {0}, but this compiler has {1}",
                version, static_cast<int>(MC2_KERNEL_ABI_VERSION))
            .str());
  for (json::Value &kernel : *list)
    if (Error error = add(std::move(kernel)))
      return error;
  return Error::success();
}

bool isManifest(StringRef text) {
  // Parsing would gain nothing, and recurses without a limit on foreign text.
  return text.consume_front("{") &&
         text.ltrim().starts_with("\"abi_version\"") &&
         text.contains("\"contract_version\"") && text.contains("\"kernels\"");
}

std::string Manifest::print(bool indented) const {
  json::Value root = json::Object{
      {key::abiVersion, static_cast<int>(MC2_KERNEL_ABI_VERSION)},
      {key::contractVersion, static_cast<int>(MC2_CONTRACT_VERSION)},
      {key::kernels, json::Array(objects)}};
  return formatv(indented ? "{0:2}\n" : "{0}", root);
}

} // namespace mc2
