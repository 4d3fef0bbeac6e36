#include "compiler/frontend/Parser.h"

#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace mc2 {

static constexpr StringLiteral bufferName = "<preprocessed>";

namespace {

/// Maps locations in the preprocessed text to the files that it came from.
class Relocator {
public:
  Relocator(const PreprocessedSource &source, llvm::SourceMgr &buffer) {
    replacer.addReplacement([&](FileLineColLoc location) -> Attribute {
      if (location.getFilename() != bufferName || source.origins.empty())
        return location;
      SMLoc position = buffer.FindLocForLineAndColumn(1, location.getLine(),
                                                      location.getColumn());
      size_t offset = position.isValid()
                          ? position.getPointer() - source.text.data()
                          : source.text.size();
      auto after = std::ranges::upper_bound(source.origins, offset, {},
                                            &TokenOrigin::offset);
      const TokenOrigin &token =
          after == source.origins.begin() ? *after : *std::prev(after);
      return FileLineColLoc::get(location.getContext(), token.file, token.line,
                                 token.column + std::max(offset, token.offset) -
                                     token.offset);
    });
  }

  Location relocate(Location location) {
    return cast<LocationAttr>(replacer.replace(location));
  }
  void relocate(Operation *op) {
    replacer.recursivelyReplaceElementsIn(op, /*replaceAttrs=*/false,
                                          /*replaceLocs=*/true);
  }

private:
  AttrTypeReplacer replacer;
};

struct Message {
  Location location;
  DiagnosticSeverity severity;
  std::string text;
  std::vector<Message> notes;
};

} // namespace

static Message relocate(Diagnostic &diagnostic, Relocator &relocator) {
  Message message{relocator.relocate(diagnostic.getLocation()),
                  diagnostic.getSeverity(),
                  diagnostic.str(),
                  {}};
  for (Diagnostic &note : diagnostic.getNotes())
    message.notes.push_back(relocate(note, relocator));
  return message;
}

static void keepArgumentNames(Operation *top, const AsmParserState &state) {
  top->walk([&](func::FuncOp function) {
    const auto *entry = function.isExternal() || !function.isPublic()
                            ? nullptr
                            : state.getBlockDef(&function.front());
    if (!entry || entry->arguments.size() != function.getArgumentTypes().size())
      return;
    for (auto [index, argument] : llvm::enumerate(entry->arguments)) {
      const char *start = argument.loc.Start.getPointer() + 1; // After the '%'.
      StringRef name(start, argument.loc.End.getPointer() - start);
      if (!function.getArgAttr(index, attr::name) &&
          !llvm::isDigit(name.front()))
        function.setArgAttr(index, attr::name,
                            StringAttr::get(top->getContext(), name));
    }
  });
}

/// An exporter writes `loc(unknown)` for the ops that it has made up.
static void locateInSource(const AsmParserState &state,
                           llvm::SourceMgr &buffer) {
  auto isKnown = [](Location location) {
    auto place = location->findInstanceOf<FileLineColLoc>();
    return place && place.getLine() != 0;
  };
  for (const AsmParserState::OperationDefinition &definition :
       state.getOpDefs()) {
    Operation *op = definition.op;
    if (!isKnown(op->getLoc())) {
      auto [line, column] = buffer.getLineAndColumn(definition.loc.Start);
      op->setLoc(
          FileLineColLoc::get(op->getContext(), bufferName, line, column));
    }
    for (Region &region : op->getRegions())
      for (BlockArgument argument : region.getArguments())
        if (!isKnown(argument.getLoc()))
          argument.setLoc(op->getLoc());
  }
}

/// An export may leave its weights out, to be easier to read.
static WalkResult verifyHasData(Operation *op) {
  auto weights = op->getAttrOfType<DenseResourceElementsAttr>("value");
  if (!weights || !weights.getElementType().isIntOrIndexOrFloat())
    return WalkResult::advance();
  int64_t wanted =
      weights.getNumElements() * getElementBytes(weights.getElementType());
  if (std::ssize(weights.getData()) == wanted)
    return WalkResult::advance();
  return op->emitOpError() << "needs " << wanted << " bytes, but the resource "
                           << weights.getRawHandle().getKey() << " has "
                           << weights.getData().size();
}

OwningOpRef<ModuleOp> parse(const PreprocessedSource &source, StringRef path,
                            MLIRContext &context) {
  llvm::SourceMgr buffer;
  buffer.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer(source.text, bufferName), SMLoc());
  Relocator relocator(source, buffer);
  Block block;
  AsmParserState state;
  std::vector<Message> messages;
  bool parsed = false;
  {
    ScopedDiagnosticHandler collect(&context, [&](Diagnostic &diagnostic) {
      messages.push_back(relocate(diagnostic, relocator));
    });
    parsed = succeeded(parseAsmSourceFile(
        buffer, &block, ParserConfig(&context, /*verifyAfterParse=*/false),
        &state));
  }
  for (const Message &message : messages) {
    InFlightDiagnostic diagnostic =
        context.getDiagEngine().emit(message.location, message.severity)
        << message.text;
    for (const Message &note : message.notes)
      diagnostic.attachNote(note.location) << note.text;
  }
  if (!parsed)
    return nullptr;

  OwningOpRef<ModuleOp> module =
      mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(
          &block, &context, FileLineColLoc::get(&context, path, 1, 1));
  if (!module)
    return nullptr;
  locateInSource(state, buffer);
  relocator.relocate(*module);
  if (failed(verify(*module)) || module->walk(verifyHasData).wasInterrupted())
    return nullptr;
  keepArgumentNames(*module, state);
  if (source.isRestartable)
    module.get()->setAttr(attr::restart, UnitAttr::get(&context));
  return module;
}

} // namespace mc2
