#include "compiler/artifact/AclnnHeaders.h"

#include "compiler/artifact/Header.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace mc2 {

namespace {

/// How a scalar of `element` is passed.
struct Attribute {
  StringRef element, cType, aclType;
};

} // namespace

/// Null for a tensor, and for a scalar whose type differs between the kernels.
static const Attribute *asAttribute(KernelsOfOp kernels, size_t index) {
  static constexpr std::array<Attribute, 6> attributes{{
      {"f32", "double", "ACL_FLOAT"},
      {"u8", "bool", "ACL_BOOL"},
      {"i8", "int64_t", "ACL_INT8"},
      {"i16", "int64_t", "ACL_INT16"},
      {"i32", "int64_t", "ACL_INT32"},
      {"i64", "int64_t", "ACL_INT64"},
  }};
  const ParameterInfo &parameter = kernels.front()->parameters[index];
  const auto *found =
      std::ranges::find(attributes, parameter.type, &Attribute::element);
  bool isUniform = all_of(kernels, [&](const KernelInfo *kernel) {
    return kernel->parameters[index].type == parameter.type;
  });
  bool isScalar = !parameter.result && parameter.dims.empty();
  return isScalar && isUniform && found != attributes.end() ? found : nullptr;
}

static std::string printCalls(StringRef library, KernelsOfOp kernels) {
  const KernelInfo &kernel = *kernels.front();
  // CANN lists inputs, attributes and outputs, in that order.
  SmallVector<std::string> inputs, attributes, outputs, arguments;
  if (kernel.communicates)
    attributes.push_back("const char *group");
  std::string comments;
  for (auto [index, parameter] : enumerate(kernel.parameters)) {
    std::string name = getCName(parameter);
    if (const Attribute *attribute = asAttribute(kernels, index)) {
      attributes.push_back((attribute->cType + " " + name).str());
      arguments.push_back(
          formatv("{{\"{0}\", NULL, false, -1, {1}, {2}}", parameter.name,
                  attribute->aclType,
                  attribute->element == "f32" ? name + ", 0" : "0, " + name));
      continue;
    }
    int64_t memory =
        parameter.overwrites.value_or(parameter.result ? index : -1);
    // As in CANN, a tensor that is overwritten is passed once.
    if (parameter.overwrites) {
      name = getCName(kernel.parameters[memory]);
    } else {
      comments += formatv("/// \\param {0} {1}\n", name,
                          describeParameter(kernels, index));
      (parameter.result ? outputs : inputs)
          .push_back("const aclTensor *" + name);
    }
    arguments.push_back(
        formatv("{{\"{0}\", {1}, {2}, {3}, ACL_DT_UNDEFINED, 0, 0}",
                parameter.name, name, parameter.optional, memory));
  }
  append_range(inputs, concat<std::string>(attributes, outputs));
  inputs.append({"uint64_t *workspaceSize", "aclOpExecutor **executor"});
  std::string name = "aclnn" + convertToCamelFromSnakeCase(
                                   kernel.op, /*capitalizeFirst=*/true);
  std::string list = arguments.empty() ? "*arguments = NULL"
                                       : "arguments[] = {\n      " +
                                             join(arguments, ",\n      ") + "}";
  return formatv(
      "/// Checks a call of {1}, and prepares it.\n{2}"
      "static inline aclnnStatus {0}GetWorkspaceSize(\n    {3}) {{\n"
      "  const mc2_aclnn_argument {4};\n"
      "  return mc2_aclnn_prepare(\"{0}\", &{5}, \"{1}\", {6}, {7},\n"
      "                           arguments, {8}, workspaceSize, executor);\n"
      "}\n\n"
      "/// Puts the call on `stream`.\n"
      "static inline aclnnStatus {0}(void *workspace, uint64_t workspaceSize,\n"
      "    aclOpExecutor *executor, aclrtStream stream) {{\n"
      "  (void)workspace, (void)workspaceSize;\n"
      "  return mc2_aclnn_launch(\"{0}\", executor, stream);\n}\n",
      name, kernel.op, comments, join(inputs, ",\n    "), list,
      getLibrarySymbol(library), kernel.communicates ? "true" : "false",
      kernel.communicates ? "group" : "NULL", arguments.size());
}

std::map<std::string, std::string> printAclnnHeaders(StringRef library,
                                                     StringRef header,
                                                     const Manifest &manifest) {
  std::map<std::string, std::string> headers;
  for (const auto &[op, kernels] : groupByOp(manifest))
    headers[("aclnn_" + op + ".h").str()] = formatv(
        "{0} Link with -lopapi.\n#ifndef MC2_ACLNN_{1}_{2}_H\n"
        "#define MC2_ACLNN_{1}_{2}_H\n\n#include \"{3}\"\n\n"
        "#include <mc2/aclnn.h>\n\n{4}\n#endif\n",
        generatedMark, library, op, header, printCalls(library, kernels));
  return headers;
}

} // namespace mc2
