#include "compiler/transforms/KernelSignature.h"

#include "abi/ManifestKeys.h"
#include "abi/kernel_abi.h"
#include "compiler/analysis/Replication.h"
#include "compiler/builder/Matrices.h"
#include "dialects/mc2/ParameterNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ScopedPrinter.h"

#include <map>
#include <set>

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
      !isElementType(tensor.getElementType()) ||
      tensor.getElementType().isF64())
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

/// Whether the op reads each element once, just before it writes the same one.
static bool readsInStep(OpOperand &use) {
  unsigned input = use.getOperandNumber();
  if (auto map = dyn_cast<MapOp>(use.getOwner()))
    return map.getInits().empty() && input < map.getInputs().size() &&
           map.getMap(input).isIdentity();
  if (auto write = dyn_cast<WriteCacheIntoOp>(use.getOwner()))
    return &use == &write.getCacheMutable();
  auto matmul = dyn_cast<ReduceOp>(use.getOwner());
  return matmul && isMatmul(matmul) &&
         llvm::is_contained(matmul.getExtras(), use.get()) &&
         matmul.getMap(input) == matmul.getOutMap();
}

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
  auto uses = usesOfElements(skipSoleCasts(argument));
  if (!llvm::hasSingleElement(uses) ||
      uses.begin()->getOwner() != computed.getDefiningOp() ||
      !readsInStep(*uses.begin()))
    return refuse() << ": that must be read only by the op that gives the "
                       "result, element by element, as a matmul's residual or "
                       "as a cache";
  return success();
}

bool worksInPlace(DictionaryAttr kernel) {
  auto parameters = kernel.getAs<ArrayAttr>(key::parameters);
  return parameters && llvm::any_of(parameters, [](Attribute parameter) {
           auto fields = dyn_cast<DictionaryAttr>(parameter);
           return fields && fields.contains(key::overwrites);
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
  auto op = dyn_cast<OrderedOpInterface>(uses.begin()->getOwner());
  return op ? op.getPackedColumnAxis(*uses.begin()) : std::nullopt;
}

namespace {

/// Builds the dictionaries that later become JSON objects.
class Fields : public NamedAttrList {
public:
  explicit Fields(MLIRContext *context) : builder(context) {}
  void setNumber(StringRef field, std::optional<int64_t> value) {
    if (value)
      set(field, builder.getI64IntegerAttr(*value));
  }
  void setText(StringRef field, StringRef value) {
    set(field, builder.getStringAttr(value));
  }
  void setFlag(StringRef field, bool value) {
    set(field, builder.getBoolAttr(value));
  }
  void setList(StringRef field, ArrayRef<Attribute> list) {
    set(field, builder.getArrayAttr(list));
  }
  DictionaryAttr get() { return getDictionary(builder.getContext()); }

private:
  Builder builder;
};

} // namespace

/// Whether all ops that read `tensor` follow the stride of each dimension.
static bool takesAnyRowStrides(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank() > 2 &&
         llvm::all_of(tensor.getUses(), [](OpOperand &use) {
           auto op = dyn_cast<OrderedOpInterface>(use.getOwner());
           return op ? op.getLayoutNeed(use) != LayoutNeed::Matrix
                     : isa<tensor::DimOp, tensor::ExtractOp, func::ReturnOp>(
                           use.getOwner());
         });
}

/// An argument that is returned gets copied, which a map does too.
static bool isWrittenByMap(Value result) {
  return isa<BlockArgument>(result) || result.getDefiningOp<MapOp>();
}

/// Numbers the classes of sizes that the runtime needs. A whole model has
/// thousands more, which only its own code uses.
static std::map<unsigned, int64_t>
numberDimensions(func::FuncOp function, const SizeAnalysis &sizes,
                 const Replication &replication) {
  SetVector<unsigned> needed;
  for (ValueRange tensors : {ValueRange(function.getArguments()),
                             ValueRange(function.front().back().getOperands())})
    for (Value tensor : tensors)
      if (auto type = dyn_cast<RankedTensorType>(tensor.getType()))
        for (int64_t axis = 0; axis < type.getRank(); ++axis)
          needed.insert(sizes.dimensionOf(tensor, axis));
  for (auto [index, facts] : llvm::enumerate(sizes.getDimensions()))
    if (facts.totalOf || facts.shareOf || facts.leaf || facts.sumOf ||
        replication.dimensions[index])
      needed.insert(index);
  for (size_t next = 0; next < needed.size(); ++next) {
    const SizeAnalysis::Dimension &facts = sizes.getDimensions()[needed[next]];
    for (std::optional<int64_t> source : {facts.totalOf, facts.shareOf})
      if (source)
        needed.insert(*source);
    if (facts.formula)
      needed.insert_range(
          std::array{facts.formula->left, facts.formula->right});
  }
  std::map<unsigned, int64_t> numbers;
  for (unsigned dimension : std::set(needed.begin(), needed.end()))
    numbers.emplace(dimension, numbers.size());
  return numbers;
}

static Fields describeParameter(StringRef name, Value value,
                                const NamedAttrList &attributes,
                                const SizeAnalysis &sizes,
                                const std::map<unsigned, int64_t> &numbers) {
  auto type = cast<RankedTensorType>(value.getType());
  Fields fields(type.getContext());
  fields.setText(key::name, name);
  auto fp8 = dyn_cast_or_null<TypeAttr>(attributes.get(attr::element));
  fields.setText(key::type,
                 fp8 ? llvm::to_string(fp8.getValue())
                     : std::string(nameOf(toDType(type.getElementType()))));
  SmallVector<int64_t> dims;
  for (int64_t axis = 0; axis < type.getRank(); ++axis)
    dims.push_back(numbers.at(sizes.dimensionOf(value, axis)));
  fields.set(key::dims, Builder(type.getContext()).getI64ArrayAttr(dims));

  if (auto axis = dyn_cast_or_null<IntegerAttr>(attributes.get(attr::shard)))
    fields.setNumber(key::shardAxis, axis.getValue().getZExtValue());
  if (attributes.get(attr::optional))
    fields.setFlag(key::optional, true);
  if (auto given =
          dyn_cast_or_null<FloatAttr>(attributes.get(attr::defaultValue))) {
    APFloat element =
        FloatAttr::get(type.getElementType(), given.getValueAsDouble())
            .getValue();
    fields.setFlag(key::optional, true);
    fields.setNumber(key::defaultBits, element.bitcastToAPInt().getZExtValue());
  }
  if (auto given =
          dyn_cast_or_null<IntegerAttr>(attributes.get(attr::defaultValue))) {
    fields.setFlag(key::optional, true);
    fields.setNumber(key::defaultBits,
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
  std::map<unsigned, int64_t> numbers =
      numberDimensions(function, sizes, replication);
  for (BlockArgument argument : function.getArguments()) {
    if (isa<CommType>(argument.getType())) {
      communicates = true;
      continue;
    }
    unsigned index = argument.getArgNumber();
    Fields fields =
        describeParameter(getArgumentName(function, index), argument,
                          function.getArgAttrDict(index), sizes, numbers);
    fields.setNumber(key::columnAxis, findColumnAxis(argument));
    if (replication.arguments[index])
      fields.setFlag(key::replicated, true);
    if (takesAnyRowStrides(argument))
      fields.setFlag(key::anyRowStrides, true);
    parameters.push_back(fields.get());
  }
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    unsigned index = result.getOperandNumber();
    Fields fields =
        describeParameter(getResultName(function, index), result.get(),
                          function.getResultAttrDict(index), sizes, numbers);
    fields.setFlag(key::result, true);
    if (isWrittenByMap(result.get()) && takesAnyRowStrides(result.get()))
      fields.setFlag(key::anyRowStrides, true);
    if (BlockArgument argument = findOverwritten(function, index))
      fields.setNumber(key::overwrites,
                       getParameterIndex(function, argument.getArgNumber()));
    parameters.push_back(fields.get());
  }
  for (unsigned index : llvm::make_first_range(numbers)) {
    const SizeAnalysis::Dimension &dimension = sizes.getDimensions()[index];
    Fields fields(function.getContext());
    fields.setNumber(key::size, dimension.size);
    if (dimension.totalOf)
      fields.setNumber(key::totalOf, numbers.at(*dimension.totalOf));
    if (dimension.shareOf)
      fields.setNumber(key::shareOf, numbers.at(*dimension.shareOf));
    fields.setNumber(key::leaf, dimension.leaf);
    if (replication.dimensions[index])
      fields.setFlag(key::replicated, true);
    if (dimension.sumOf)
      fields.setNumber(key::sumOf,
                       getParameterIndex(function, *dimension.sumOf));
    if (std::optional<SizeAnalysis::Formula> formula = dimension.formula) {
      Builder b(function.getContext());
      fields.setList(key::formula,
                     {b.getI64IntegerAttr(numbers.at(formula->left)),
                      b.getStringAttr(Twine(formula->operation)),
                      b.getI64IntegerAttr(numbers.at(formula->right))});
    }
    dimensions.push_back(fields.get());
  }

  Fields kernel(function.getContext());
  kernel.setText(key::op, function.getName());
  kernel.setFlag(key::communicates, communicates);
  auto verdict = function->getAttrOfType<StringAttr>(attr::invariance);
  kernel.setText(key::invariance, verdict ? verdict.getValue() : "unchecked");
  if (Attribute covers = function->getAttr(attr::covers))
    kernel.set(key::covers, covers);
  if (auto code = function->getAttrOfType<StringAttr>(attr::code);
      code && communicates)
    kernel.setText(key::code, code);
  kernel.setList(key::parameters, parameters);
  kernel.setList(key::dimensions, dimensions);
  return kernel.get();
}

} // namespace mc2
