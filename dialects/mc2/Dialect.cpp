#include "abi/kernel_abi.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mc2;

#include "dialects/mc2/Dialect.cpp.inc"
#include "dialects/mc2/Enums.cpp.inc"
#include "dialects/mc2/OrderedOpInterface.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/mc2/Attributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/mc2/Types.cpp.inc"

ParseResult mc2::parseInit(OpAsmParser &parser, TypedAttr &init) {
  Builder &b = parser.getBuilder();
  bool isInteger = succeeded(parser.parseOptionalKeyword("i32"));
  return parser.parseAttribute(init, isInteger ? Type(b.getI32Type())
                                               : b.getF32Type());
}

void mc2::printInit(OpAsmPrinter &printer, Operation *, TypedAttr init) {
  if (isa<IntegerAttr>(init))
    printer << "i32 ";
  printer.printAttributeWithoutType(init);
}

Type mc2::withF32(Type type) {
  Type f32 = Float32Type::get(type.getContext());
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(f32) : f32;
}

int64_t mc2::getAbiLeaf(Attribute tree) {
  return isa<TensorCoresAttr>(tree) ? int64_t{MC2_TENSOR_CORE_ORDER}
                                    : cast<HalvingAttr>(tree).getLeaf();
}

SmallVector<Access> mc2::getAccesses(Operation *op) {
  auto ordered = dyn_cast<OrderedOpInterface>(op);
  return ordered ? ordered.getAccesses() : SmallVector<Access>();
}

#define GET_OP_CLASSES
#include "dialects/mc2/Ops.cpp.inc"

void MC2Dialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/mc2/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialects/mc2/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/mc2/Ops.cpp.inc"
      >();
}

LogicalResult HalvingAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t leaf) {
  if (leaf < 1)
    return emitError() << "leaf is " << leaf << ", but must be at least 1";
  return success();
}

LogicalResult MC2Dialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  if (((name == attr::kernel || name == attr::covers) &&
       isa<DictionaryAttr>(value)) ||
      ((name == attr::restart || name == attr::meant || name == attr::scalar ||
        name == attr::perRank) &&
       isa<UnitAttr>(value)) ||
      ((name == attr::target || name == attr::features ||
        name == attr::invariance || name == attr::code) &&
       isa<StringAttr>(value)))
    return success();
  return op->emitError() << "'" << name << " = " << value
                         << "' is not an attribute of an op";
}

static LogicalResult verifyParameterAttribute(Operation *op, Type type,
                                              NamedAttribute attribute,
                                              bool isResult) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  auto refuse = [&] { return op->emitError() << "'" << name << "' "; };
  auto shaped = dyn_cast<ShapedType>(type);

  // Bufferization turns results into arguments.
  bool mayBeResult = isResult || isa<MemRefType>(type);
  if (name == attr::name || (name == attr::overwrites && mayBeResult)) {
    if (auto text = dyn_cast<StringAttr>(value); !text || text.empty())
      return refuse() << "is " << value << ", but must be a name in quotes";
    return success();
  }
  if (name == attr::defaultValue && !isResult) {
    bool isFloat = isa<FloatType>(getElementTypeOrSelf(type));
    if (isFloat ? isa<FloatAttr>(value) : isa<IntegerAttr>(value))
      return success();
    return refuse() << "is " << value << ", but must be "
                    << (isFloat ? "a floating-point number" : "an integer");
  }
  if ((name == attr::replicated || name == attr::perRank) && !isResult) {
    if (!isa<UnitAttr>(value))
      return refuse() << "is " << value << ", but takes no value";
    return success();
  }
  if (!shaped || !shaped.hasRank())
    return refuse() << "belongs on a ranked tensor, not on " << type;
  auto isAxis = [&](Attribute given) {
    auto axis = dyn_cast<IntegerAttr>(given);
    return axis && axis.getValue().ult(shaped.getRank());
  };
  bool takesList = !isResult && (name == attr::batch || name == attr::sequence);
  if (name == attr::shard || takesList) {
    auto list = dyn_cast<ArrayAttr>(value);
    if (takesList && list ? llvm::all_of(list, isAxis) : isAxis(value))
      return success();
    return refuse() << "is " << value << ", but must be a dimension of " << type
                    << (takesList ? ", or a list of them" : "");
  }
  if (auto element = dyn_cast<TypeAttr>(value);
      element && name == attr::element &&
      shaped.getElementType().isInteger(8) &&
      isa<Float8E4M3FNType, Float8E5M2Type>(element.getValue()))
    return success();
  if ((name == attr::optional && mayBeResult) ||
      (name == attr::packable && isa<MemRefType>(type)))
    return success();
  if (isResult)
    return refuse() << "is unknown; a result takes " << attr::name << ", "
                    << attr::shard << ", " << attr::optional << " and "
                    << attr::overwrites;
  return refuse() << "is unknown; an argument takes " << attr::name << ", "
                  << attr::shard << ", " << attr::replicated << ", "
                  << attr::perRank << ", " << attr::batch << ", "
                  << attr::sequence << " and " << attr::defaultValue;
}

LogicalResult MC2Dialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                   unsigned index,
                                                   NamedAttribute attribute) {
  Type type = cast<FunctionOpInterface>(op).getArgumentTypes()[index];
  return verifyParameterAttribute(op, type, attribute, /*isResult=*/false);
}

LogicalResult
MC2Dialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned index,
                                        NamedAttribute attribute) {
  Type type = cast<FunctionOpInterface>(op).getResultTypes()[index];
  return verifyParameterAttribute(op, type, attribute, /*isResult=*/true);
}
