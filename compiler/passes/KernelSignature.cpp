#include "compiler/passes/KernelSignature.h"

#include "compiler/analysis/Replication.h"
#include "compiler/support/ExactOps.h"
#include "compiler/support/Matrices.h"
#include "compiler/support/Names.h"
#include "mc2/kernel_abi.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;

namespace mc2 {

/// Names end up in C headers, on command lines and in file names.
static bool isIdentifier(StringRef name) {
  return !name.empty() && !llvm::isDigit(name.front()) &&
         llvm::all_of(name,
                      [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

static LogicalResult verifyParameter(Location location, StringRef name,
                                     Type type, llvm::StringSet<> &names) {
  if (!isIdentifier(name))
    return emitError(location)
           << "the name '" << name << "' is not a C identifier";
  if (!names.insert(name).second)
    return emitError(location) << "two tensors are named '" << name
                               << "'; rename one with " << attr::name;
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() > MC2_MAX_DIMS ||
      !isElementType(tensor.getElementType()))
    return emitError(location)
           << name << " is " << type
           << ", but must be a tensor of f32, bf16, f16 or integers with at "
              "most "
           << static_cast<int>(MC2_MAX_DIMS) << " dimensions";
  return success();
}

static auto usesOfElements(Value tensor) {
  return llvm::make_filter_range(tensor.getUses(), [](OpOperand &use) {
    return !isa<tensor::DimOp>(use.getOwner());
  });
}

/// `tensor` after those casts that are all that reads its elements.
static Value skipSoleCasts(Value tensor) {
  auto uses = usesOfElements(tensor);
  if (llvm::hasSingleElement(uses))
    if (auto cast = dyn_cast<tensor::CastOp>(uses.begin()->getOwner()))
      return skipSoleCasts(cast);
  return tensor;
}

/// The place of an argument among the parameters, which omit the communicator.
static int64_t getParameterIndex(func::FuncOp function, int64_t argument) {
  return llvm::count_if(function.getArgumentTypes().take_front(argument),
                        llvm::IsaPred<TensorType>);
}

/// Null if the result overwrites none, or names one that does not exist.
static BlockArgument findOverwritten(func::FuncOp function, unsigned result) {
  auto name =
      function.getResultAttrOfType<StringAttr>(result, attr::overwrites);
  for (BlockArgument argument : function.getArguments())
    if (name && name == getArgumentName(function, argument.getArgNumber()))
      return argument;
  return nullptr;
}

/// Only the last step of a product reads each element once, and just before it
/// writes the same one.
static LogicalResult verifyOverwrite(func::FuncOp function, OpOperand &result) {
  unsigned index = result.getOperandNumber();
  Attribute name = function.getResultAttr(index, attr::overwrites);
  if (!name)
    return success();
  auto refuse = [&] {
    return function.emitError()
           << getResultName(function, index) << " cannot overwrite " << name;
  };
  BlockArgument argument = findOverwritten(function, index);
  if (!argument)
    return refuse() << ": there is no such argument";
  if (!tensor::CastOp::areCastCompatible(argument.getType(),
                                         result.get().getType()))
    return refuse() << ": one is " << result.get().getType()
                    << ", and the other " << argument.getType();
  if (function.getArgAttr(argument.getArgNumber(), attr::defaultValue) ||
      function.getResultAttr(index, attr::optional))
    return refuse() << ": neither may be optional";
  Value computed = result.get();
  while (auto cast = computed.getDefiningOp<tensor::CastOp>())
    computed = cast.getSource();
  auto product = computed.getDefiningOp<ReduceOp>();
  Value read = skipSoleCasts(argument);
  auto uses = usesOfElements(read);
  if (!product || !isMatrixProduct(product) || !llvm::hasSingleElement(uses) ||
      uses.begin()->getOwner() != product ||
      !llvm::is_contained(product.getExtras(), read) ||
      product.getMap(uses.begin()->getOperandNumber()) != product.getOutMap())
    return refuse() << ": that must be read only as the residual of the matmul "
                       "that gives the result";
  return success();
}

bool worksInPlace(DictionaryAttr kernel) {
  auto parameters = kernel.getAs<ArrayAttr>("parameters");
  return parameters && llvm::any_of(parameters, [](Attribute parameter) {
           auto fields = dyn_cast<DictionaryAttr>(parameter);
           return fields && fields.contains("overwrites");
         });
}

LogicalResult verifyKernelInterface(func::FuncOp function) {
  if (!isIdentifier(function.getName()))
    return function.emitError()
           << "the name '" << function.getName() << "' is not a C identifier";
  if (!function.getBody().hasOneBlock())
    return function.emitError() << "a kernel has one block, but this has "
                                << function.getBody().getBlocks().size();
  if (function.getNumResults() == 0 && function.getOps<BarrierOp>().empty())
    return function.emitError("a kernel needs a result");
  auto comms =
      llvm::count_if(function.getArgumentTypes(), llvm::IsaPred<CommType>);
  if (comms > 1)
    return function.emitError()
           << "a kernel takes at most one communicator, not " << comms;

  llvm::StringSet<> names;
  for (BlockArgument argument : function.getArguments()) {
    if (isa<CommType>(argument.getType()))
      continue;
    unsigned index = argument.getArgNumber();
    if (names.empty() && function.getArgAttr(index, attr::defaultValue))
      return emitError(argument.getLoc(),
                       "the first tensor cannot have a default: its type "
                       "selects the kernel");
    if (failed(verifyParameter(argument.getLoc(),
                               getArgumentName(function, index),
                               argument.getType(), names)))
      return failure();
  }
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    if (failed(verifyParameter(function.getLoc(),
                               getResultName(function, index), type, names)) ||
        failed(verifyOverwrite(function,
                               function.front().back().getOpOperand(index))))
      return failure();
  return success();
}

std::optional<int64_t> findColumnAxis(BlockArgument argument) {
  auto uses = usesOfElements(argument);
  if (!llvm::hasSingleElement(uses))
    return std::nullopt;
  if (auto grouped = dyn_cast<GroupedOp>(uses.begin()->getOwner()))
    return grouped.getW() == argument ? std::optional<int64_t>(2)
                                      : std::nullopt;
  if (auto decoding = dyn_cast<DecodeOp>(uses.begin()->getOwner()))
    return decoding.getW() == argument && feedsOnlyProducts(decoding)
               ? std::optional<int64_t>(1)
               : std::nullopt;
  auto op = dyn_cast<ReduceOp>(uses.begin()->getOwner());
  if (!op || !isMatrixProduct(op) || op.getInputs()[1] != argument ||
      op.getMap(1).getNumResults() != 2 ||
      !op.getAccesses()[1].axisOf(op.getReducedLoop().value_or(0)))
    return std::nullopt;
  return op.getMap(1).getDimPosition(0) == op.getReducedLoop() ? 1 : 0;
}

namespace {

/// Builds the dictionaries that later become JSON objects.
class Fields : public NamedAttrList {
public:
  explicit Fields(MLIRContext *context) : builder(context) {}
  void setNumber(StringRef key, std::optional<int64_t> value) {
    if (value)
      set(key, builder.getI64IntegerAttr(*value));
  }
  void setText(StringRef key, StringRef value) {
    set(key, builder.getStringAttr(value));
  }
  void setFlag(StringRef key, bool value) {
    set(key, builder.getBoolAttr(value));
  }
  void setList(StringRef key, ArrayRef<Attribute> list) {
    set(key, builder.getArrayAttr(list));
  }
  DictionaryAttr get() { return getDictionary(builder.getContext()); }

private:
  Builder builder;
};

} // namespace

/// As the runtime names it. A truth value takes a byte.
static std::string nameOf(Type element) {
  return element.isInteger(1) ? "u8"
         : element.isIndex()  ? "i64"
                              : llvm::to_string(element);
}

/// Whether all ops that read `argument` follow the stride of each dimension.
static bool takesAnyRowStrides(BlockArgument argument) {
  return llvm::all_of(argument.getUsers(), [](Operation *user) {
    auto reduction = dyn_cast<ReduceOp>(user);
    return isa<MapOp, AttendOp, tensor::DimOp, tensor::ExtractOp>(user) ||
           (reduction && !reduction.getComm() && !isMatrixProduct(reduction));
  });
}

static Fields describeParameter(StringRef name, Value value,
                                const NamedAttrList &attributes,
                                const SizeAnalysis &sizes) {
  auto type = cast<RankedTensorType>(value.getType());
  Fields fields(type.getContext());
  fields.setText("name", name);
  fields.setText("type", nameOf(type.getElementType()));
  SmallVector<int64_t> dims;
  for (int64_t axis = 0; axis < type.getRank(); ++axis)
    dims.push_back(sizes.dimensionOf(value, axis));
  fields.set("dims", Builder(type.getContext()).getI64ArrayAttr(dims));

  if (auto axis = dyn_cast_or_null<IntegerAttr>(attributes.get(attr::shard)))
    fields.setNumber("shard_axis", axis.getValue().getZExtValue());
  if (attributes.get(attr::optional))
    fields.setFlag("optional", true);
  if (auto given =
          dyn_cast_or_null<FloatAttr>(attributes.get(attr::defaultValue))) {
    APFloat element =
        FloatAttr::get(type.getElementType(), given.getValueAsDouble())
            .getValue();
    fields.setFlag("optional", true);
    fields.setNumber("default_bits", element.bitcastToAPInt().getZExtValue());
  }
  if (auto given =
          dyn_cast_or_null<IntegerAttr>(attributes.get(attr::defaultValue))) {
    fields.setFlag("optional", true);
    fields.setNumber("default_bits",
                     type.getElementType().isInteger(1)
                         ? !given.getValue().isZero()
                         : given.getValue().sextOrTrunc(64).getSExtValue());
  }
  return fields;
}

DictionaryAttr describeKernel(func::FuncOp function,
                              const SizeAnalysis &sizes) {
  SmallVector<Attribute> parameters, dimensions;
  bool communicates = false;
  Replication replication(function, sizes);
  for (BlockArgument argument : function.getArguments()) {
    if (isa<CommType>(argument.getType())) {
      communicates = true;
      continue;
    }
    unsigned index = argument.getArgNumber();
    Fields fields =
        describeParameter(getArgumentName(function, index), argument,
                          function.getArgAttrDict(index), sizes);
    fields.setNumber("column_axis", findColumnAxis(argument));
    if (replication.arguments[index])
      fields.setFlag("replicated", true);
    if (cast<ShapedType>(argument.getType()).getRank() > 2 &&
        takesAnyRowStrides(argument))
      fields.setFlag("any_row_strides", true);
    parameters.push_back(fields.get());
  }
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    unsigned index = result.getOperandNumber();
    Fields fields =
        describeParameter(getResultName(function, index), result.get(),
                          function.getResultAttrDict(index), sizes);
    fields.setFlag("result", true);
    if (BlockArgument argument = findOverwritten(function, index))
      fields.setNumber("overwrites",
                       getParameterIndex(function, argument.getArgNumber()));
    parameters.push_back(fields.get());
  }
  for (const SizeAnalysis::Dimension &dimension : sizes.getDimensions()) {
    Fields fields(function.getContext());
    fields.setNumber("size", dimension.size);
    fields.setNumber("total_of", dimension.totalOf);
    fields.setNumber("share_of", dimension.shareOf);
    fields.setNumber("leaf", dimension.leaf);
    if (replication.dimensions[dimensions.size()])
      fields.setFlag("replicated", true);
    if (dimension.sumOf)
      fields.setNumber("sum_of", getParameterIndex(function, *dimension.sumOf));
    if (std::optional<SizeAnalysis::Formula> formula = dimension.formula) {
      Builder b(function.getContext());
      fields.setList("formula", {b.getI64IntegerAttr(formula->left),
                                 b.getStringAttr(Twine(formula->operation)),
                                 b.getI64IntegerAttr(formula->right)});
    }
    dimensions.push_back(fields.get());
  }

  Fields kernel(function.getContext());
  kernel.setText("op", function.getName());
  kernel.setFlag("communicates", communicates);
  auto verdict = function->getAttrOfType<StringAttr>(attr::invariance);
  kernel.setText("invariance", verdict ? verdict.getValue() : "unchecked");
  if (auto code = function->getAttrOfType<StringAttr>(attr::code);
      code && communicates)
    kernel.setText("code", code);
  kernel.setList("parameters", parameters);
  kernel.setList("dimensions", dimensions);
  return kernel.get();
}

} // namespace mc2
