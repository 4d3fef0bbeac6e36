#include "compiler/artifact/Header.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace mc2 {

std::string getLibrarySymbol(StringRef library) {
  return (library + "_library").str();
}

MapVector<StringRef, SmallVector<const KernelInfo *>>
groupByOp(const Manifest &manifest) {
  MapVector<StringRef, SmallVector<const KernelInfo *>> ops;
  for (const KernelInfo &kernel : manifest.getKernels())
    ops[kernel.op].push_back(&kernel);
  return ops;
}

// The prefix keeps a tensor named `float` or `comm` from clashing.
std::string getCName(const ParameterInfo &parameter) {
  return (parameter.result ? "out_" : "in_") + parameter.name;
}

std::string describeParameter(KernelsOfOp kernels, size_t index) {
  const KernelInfo &kernel = *kernels.front();
  const ParameterInfo &parameter = kernel.parameters[index];
  SmallVector<std::string> sizes, types;
  for (int64_t dim : parameter.dims) {
    std::optional<int64_t> size = kernel.sizes[dim];
    sizes.push_back(size ? std::to_string(*size) : "d" + std::to_string(dim));
  }
  for (const KernelInfo *each : kernels)
    if (!is_contained(types, each->parameters[index].type))
      types.push_back(each->parameters[index].type);
  if (parameter.overwrites)
    return formatv("the same memory as in_{0}, so the op is not restartable",
                   kernel.parameters[*parameter.overwrites].name);
  return formatv("{0} ({1}){2}{3}", join(sizes, " x "), join(types, ", "),
                 parameter.optional ? "; may be null" : "",
                 parameter.columnAxis ? "; may be packed" : "");
}

static void printOp(raw_ostream &out, StringRef library, KernelsOfOp kernels) {
  const KernelInfo &kernel = *kernels.front();
  SmallVector<std::string> declarations, names;
  if (kernel.communicates)
    declarations.push_back("void *comm");
  out << "\n/// Runs " << kernel.op << "; see mc2_call.\n";
  if (kernel.communicates)
    out << "/// \\param comm an mc2_comm or an HcclComm\n";
  for (auto [index, parameter] : enumerate(kernel.parameters)) {
    names.push_back(getCName(parameter));
    declarations.push_back("const mc2_tensor *" + names.back());
    out << "/// \\param " << names.back() << ' '
        << describeParameter(kernels, index) << '\n';
  }
  out << formatv(
      "static inline mc2_status {0}_{1}(\n    {2}) {{\n"
      "  const mc2_tensor *tensors[] = {{{3}};\n"
      "  return mc2_call(&{4}, \"{1}\", {5}, tensors, {6});\n}\n",
      library, kernel.op, join(declarations, ",\n    "),
      names.empty() ? "NULL" : join(names, ", "), getLibrarySymbol(library),
      kernel.communicates ? "(mc2_comm *)comm" : "NULL", names.size());
  for (const ParameterInfo &parameter : kernel.parameters)
    if (parameter.columnAxis)
      out << formatv(
          "\n/// Packs {2} for {0}_{1}; see mc2_pack.\n"
          "static inline mc2_status {0}_{1}_pack_{2}(\n"
          "    const mc2_tensor *weights, mc2_packed **out_packed) {{\n"
          "  return mc2_pack(&{3}, \"{1}\", \"{2}\", weights, "
          "out_packed);\n}\n",
          library, kernel.op, parameter.name, getLibrarySymbol(library));
}

bool isGeneratedHeader(StringRef text) {
  return text.starts_with(generatedMark);
}

std::string printHeader(StringRef library, const Manifest &manifest) {
  std::string text;
  raw_string_ostream out(text);
  out << generatedMark << " Sizes with the same name must be equal.\n";
  out << formatv("#ifndef MC2_OPS_{0}_H\n#define MC2_OPS_{0}_H\n\n"
                 "#include <mc2/runtime.h>\n#include <stddef.h>\n\n"
                 "#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n"
                 "extern const mc2_library {1};\n",
                 library.upper(), getLibrarySymbol(library));
  for (const auto &[op, kernels] : groupByOp(manifest))
    printOp(out, library, kernels);
  out << "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
  return text;
}

} // namespace mc2
