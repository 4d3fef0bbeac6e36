#include "compiler/analysis/CodeDigest.h"

#include "dialects/mc2/AttributeNames.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_sha1_ostream.h"

using namespace mlir;

namespace mc2 {

namespace {

/// Writes what decides the results, into a hash.
class CodeWriter {
public:
  explicit CodeWriter(FunctionOpInterface kernel) {
    for (Type type : kernel.getArgumentTypes())
      if (auto shaped = dyn_cast<ShapedType>(type); shaped && shaped.hasRank())
        givenSizes.insert_range(shaped.getShape());
    symbols.insert(kernel);
    // Writing a symbol may add more.
    for (size_t done = 0; done != symbols.size();)
      write(symbols[done++]);
  }

  std::string digest() {
    return llvm::toHex(ArrayRef(out.sha1()).take_front(8), /*LowerCase=*/true);
  }

private:
  void write(Type type);
  void write(Attribute attribute, Operation *owner);
  void write(Operation *op);

  template <typename Entity>
  unsigned numberOf(Entity entity) {
    return numbers.try_emplace(entity, numbers.size()).first->second;
  }

  llvm::raw_sha1_ostream out;
  llvm::SmallDenseSet<int64_t> givenSizes;
  llvm::SetVector<Operation *> symbols;
  /// Of values, blocks and symbols, in the order of their first mention.
  DenseMap<const void *, unsigned> numbers;
};

} // namespace

void CodeWriter::write(Type type) {
  auto shaped = dyn_cast<RankedTensorType>(type);
  if (!shaped) {
    out << type << ';';
    return;
  }
  for (int64_t size : shaped.getShape())
    out << (givenSizes.contains(size) ? ShapedType::kDynamic : size) << 'x';
  out << shaped.getElementType() << ';';
}

void CodeWriter::write(Attribute attribute, Operation *owner) {
  static constexpr std::array<StringLiteral, 7> ignored{
      "sym_name", "function_type",  attr::name,  attr::kernel,
      attr::code, attr::invariance, attr::covers};
  auto reference = dyn_cast<SymbolRefAttr>(attribute);
  if (Operation *symbol =
          reference ? SymbolTable::lookupNearestSymbolFrom(owner, reference)
                    : nullptr) {
    symbols.insert(symbol);
    out << '@' << numberOf(symbol);
  } else if (auto dictionary = dyn_cast<DictionaryAttr>(attribute)) {
    for (NamedAttribute field : dictionary)
      if (!llvm::is_contained(ignored, field.getName().strref())) {
        out << field.getName().strref() << '=';
        write(field.getValue(), owner);
      }
  } else if (auto list = dyn_cast<ArrayAttr>(attribute)) {
    out << '[';
    for (Attribute element : list)
      write(element, owner);
    out << ']';
  } else if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attribute)) {
    out << toStringRef(dense.getRawData());
  } else if (auto resource = dyn_cast<DenseResourceElementsAttr>(attribute)) {
    out << toStringRef(resource.getData());
  } else {
    out << attribute;
  }
  out << ';';
}

void CodeWriter::write(Operation *op) {
  auto define = [&](ValueRange values) {
    for (Value value : values) {
      out << numberOf(value.getAsOpaquePointer()) << ':';
      write(value.getType());
    }
  };
  define(op->getResults());
  out << op->getName() << '(';
  for (Value operand : op->getOperands())
    out << numberOf(operand.getAsOpaquePointer()) << ',';
  for (Block *successor : op->getSuccessors())
    out << '^' << numberOf(successor);
  write(op->getAttrDictionary(), op);
  for (Region &region : op->getRegions()) {
    out << '{';
    for (Block &block : region) {
      out << '^' << numberOf(&block);
      define(block.getArguments());
      for (Operation &inner : block)
        write(&inner);
    }
    out << '}';
  }
}

std::string digestOfCode(FunctionOpInterface kernel) {
  if (kernel->hasAttr(attr::perRank))
    return std::string(16, '0');
  return CodeWriter(kernel).digest();
}

} // namespace mc2
