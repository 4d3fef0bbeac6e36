#include "compiler/elements/ElementFunctions.h"

#include "compiler/builder/TensorBuilder.h"
#include "compiler/elements/ElementImport.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/Module.h"

using namespace mlir;

namespace mc2 {

/// As a kernel passes it to C.
static Type asPassed(Type type) {
  Type element = getElementTypeOrSelf(type);
  return isa<BFloat16Type, Float16Type>(element)
             ? Float32Type::get(type.getContext())
             : element;
}

/// C++ needs no `extern "C"`.
static bool isNamed(const llvm::Function &function, StringRef name) {
  return !function.isDeclaration() && function.hasExternalLinkage() &&
         StringRef(llvm::demangle(function.getName())).split('(').first == name;
}

static bool hasType(const llvm::Function &function, FunctionType type) {
  if (type.getNumResults() != 1 || function.isVarArg() ||
      function.arg_size() != type.getNumInputs() ||
      importType(type.getContext(), function, std::nullopt) !=
          type.getResult(0))
    return false;
  return llvm::all_of(llvm::seq(type.getNumInputs()), [&](unsigned argument) {
    return importType(type.getContext(), function, argument) ==
           type.getInput(argument);
  });
}

static LogicalResult wrap(func::FuncOp declaration, func::FuncOp element) {
  Type type = declaration.getResultTypes().front();
  auto tensor = dyn_cast<RankedTensorType>(type);
  auto fits = [&](Type argument) {
    return tensor ? succeeded(verifyCompatibleShape(argument, type))
                  : !isa<ShapedType>(argument);
  };
  if (tensor
          ? llvm::none_of(declaration.getArgumentTypes(), fits) ||
                !llvm::all_of(declaration.getArgumentTypes(),
                              [&](Type argument) {
                                return !isa<ShapedType>(argument) ||
                                       (isa<RankedTensorType>(argument) &&
                                        fits(argument));
                              })
          : !fits(type) || !llvm::all_of(declaration.getArgumentTypes(), fits))
    return declaration.emitError() << "an element function's tensors must have "
                                      "the shape of its result, "
                                   << type;
  declaration.getContext()->loadDialect<tensor::TensorDialect>();
  TensorBuilder b(declaration);
  b.setInsertionPointToStart(declaration.addEntryBlock());
  auto call = [&](ValueRange elements) {
    auto next = elements.begin();
    Values operands;
    for (Value argument : declaration.getArguments())
      operands.push_back(
          isa<TensorType>(argument.getType()) ? *next++ : b.widen(argument));
    return func::CallOp::create(b, element, operands).getResult(0);
  };
  if (!tensor) {
    func::ReturnOp::create(b, b.round(call({}), type));
    return success();
  }
  SmallVector<Access> inputs;
  for (Value argument : declaration.getArguments())
    if (isa<TensorType>(argument.getType()))
      inputs.push_back(b.leading(argument, tensor.getRank()));
  Value result = b.compute(inputs, b.sizesOf(inputs.front().value),
                           tensor.getElementType(), call);
  func::ReturnOp::create(b, b.createOrFold<tensor::CastOp>(type, result));
  return success();
}

static LogicalResult define(func::FuncOp declaration,
                            ArrayRef<std::unique_ptr<llvm::Module>> modules,
                            SymbolTable &symbols) {
  auto type = FunctionType::get(
      declaration.getContext(),
      llvm::map_to_vector(declaration.getArgumentTypes(), asPassed),
      llvm::map_to_vector(declaration.getResultTypes(), asPassed));
  SmallVector<llvm::Function *> named, found;
  for (const std::unique_ptr<llvm::Module> &module : modules)
    for (llvm::Function &function : *module)
      if (isNamed(function, declaration.getName()))
        (hasType(function, type) ? found : named).push_back(&function);
  if (found.size() > 1)
    return declaration.emitError()
           << "@" << declaration.getName() << " is defined in both "
           << found[0]->getParent()->getSourceFileName() << " and "
           << found[1]->getParent()->getSourceFileName();
  if (found.empty() && !named.empty())
    return declaration.emitError()
           << "@" << declaration.getName() << " is called as " << type
           << ", but " << named.front()->getParent()->getSourceFileName()
           << " gives it other types";
  if (found.empty())
    return declaration.emitError()
           << "@" << declaration.getName()
           << " has no body; pass the C or C++ source that defines it, "
              "neither static nor inline";
  auto element = func::FuncOp::create(
      declaration.getLoc(), (declaration.getName() + ".element").str(), type);
  element.setPrivate();
  symbols.insert(element);
  return success(succeeded(importBody(*found.front(), element)) &&
                 succeeded(wrap(declaration, element)));
}

LogicalResult defineElementFunctions(ModuleOp module,
                                     ArrayRef<std::string> bitcodes) {
  llvm::LLVMContext context;
  SmallVector<std::unique_ptr<llvm::Module>> modules;
  for (const std::string &bitcode : bitcodes) {
    if (llvm::Error error = llvm::parseBitcodeFile({bitcode, ""}, context)
                                .moveInto(modules.emplace_back()))
      return module.emitError()
             << "cannot read what Clang made: " << toString(std::move(error));
    simplifyElementModule(*modules.back());
  }
  SymbolTable symbols(module);
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    if (function.isDeclaration() &&
        !SymbolTable::symbolKnownUseEmpty(function, module) &&
        failed(define(function, modules, symbols)))
      return failure();
  return success();
}

} // namespace mc2
