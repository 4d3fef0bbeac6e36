#include "compiler/frontend/Preprocessor.h"

#include "compiler/support/Checkpoint.h"

#include "clang/Basic/CharInfo.h"
#include "clang/Basic/DiagnosticLex.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Frontend/TextDiagnosticPrinter.h"
#include "clang/Lex/MacroInfo.h"
#include "clang/Lex/Preprocessor.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/VirtualFileSystem.h"

using namespace clang;

namespace mc2 {

/// The most tokens that a source may have, and the most uses of macros.
static constexpr unsigned maxTokens = 1 << 23, maxExpansions = 1 << 20;

static void refuseSize(Preprocessor &preprocessor, const Token &token,
                       unsigned limit, StringRef what) {
  preprocessor.Diag(
      token, preprocessor.getDiagnostics().getCustomDiagID(
                 DiagnosticsEngine::Error, "the source has more than %0 %1"))
      << limit << what;
}

/// Starts one of MLIR's names: of a value, symbol, block, type or attribute.
static bool isSigil(char c) { return StringRef("%@^!#").contains(c); }

static bool continuesName(char c) {
  return isAsciiIdentifierContinue(c, /*AllowDollar=*/true) || c == '.';
}

/// Whether the macro `name` is defined, as nothing or as 1.
static bool isSwitchedOn(Preprocessor &preprocessor, StringRef name) {
  const MacroInfo *macro =
      preprocessor.getMacroInfo(preprocessor.getIdentifierInfo(name));
  if (!macro)
    return false;
  std::string value;
  for (const Token &token : macro->tokens())
    value += preprocessor.getSpelling(token);
  if (!value.empty() && value != "0" && value != "1") {
    unsigned id = preprocessor.getDiagnostics().getCustomDiagID(
        DiagnosticsEngine::Error, "%0 is '%1', but must be 0 or 1");
    preprocessor.Diag(macro->getDefinitionLoc(), id) << name << value;
  }
  return value != "0";
}

namespace {

class MacroWatcher : public PPCallbacks {
public:
  MacroWatcher(Preprocessor &preprocessor, PreprocessedSource &output)
      : preprocessor(preprocessor), output(output) {}

  void MacroExpands(const Token &name, const MacroDefinition &, SourceRange,
                    const MacroArgs *) override {
    StringRef spelling = name.getIdentifierInfo()->getName();
    output.usedMacros.insert(spelling);
    // Macros can multiply without ever giving a token.
    if (expansions++ == maxExpansions) {
      refuseSize(preprocessor, name, maxExpansions, "uses of macros");
      for (const auto &[macro, state] : preprocessor.macros())
        const_cast<IdentifierInfo *>(macro)->setHasMacroDefinition(false);
    }
    // Clang expands a macro's arguments before we get to see their tokens.
    const SourceManager &sources = preprocessor.getSourceManager();
    auto [file, offset] = sources.getDecomposedSpellingLoc(name.getLocation());
    char before = offset == 0 ? ' ' : sources.getBufferData(file)[offset - 1];
    if (!isSigil(before) || preprocessor.isParsingIfOrElifDirective())
      return;
    unsigned id = preprocessor.getDiagnostics().getCustomDiagID(
        DiagnosticsEngine::Error,
        "within a macro's argument, the name '%0%1' would be replaced by the "
        "macro '%1'; rename one of them");
    preprocessor.Diag(name, id) << StringRef(&before, 1) << spelling;
  }

  /// In skipped lines, a misspelt `#elif` or `#else` would hide what follows
  /// it. Elsewhere, MLIR's parser refuses it.
  void SourceRangeSkipped(SourceRange range, SourceLocation) override {
    const SourceManager &sources = preprocessor.getSourceManager();
    const char *begin = sources.getCharacterData(range.getBegin());
    StringRef skipped(begin, sources.getCharacterData(range.getEnd()) - begin);
    for (StringRef line : llvm::split(skipped, '\n')) {
      StringRef rest = line.ltrim();
      if (!rest.consume_front("#"))
        continue;
      StringRef word = rest.ltrim().take_while(continuesName);
      rest = rest.ltrim().drop_front(word.size()).ltrim();
      bool isAlias = rest.starts_with("=") || rest.starts_with("<") ||
                     rest.starts_with(",");
      constexpr std::array known{"elif", "else", "elifdef", "elifndef",
                                 "endif"};
      auto isNear = [&](StringRef directive) {
        return word.edit_distance_insensitive(directive) <= 2;
      };
      if (isAlias || llvm::is_contained(known, word) ||
          !word.starts_with_insensitive("e") || llvm::none_of(known, isNear))
        continue;
      unsigned id = preprocessor.getDiagnostics().getCustomDiagID(
          DiagnosticsEngine::Error,
          "'#%0' is no directive; did you mean '#elif', '#else' or '#endif'?");
      auto offset = static_cast<int>(word.data() - begin);
      preprocessor.Diag(range.getBegin().getLocWithOffset(offset), id) << word;
    }
  }

private:
  Preprocessor &preprocessor;
  PreprocessedSource &output;
  unsigned expansions = 0;
};

class CollectTokens : public PreprocessorFrontendAction {
public:
  explicit CollectTokens(PreprocessedSource &output) : output(output) {}

private:
  void ExecuteAction() override {
    Preprocessor &preprocessor = getCompilerInstance().getPreprocessor();
    const SourceManager &sources = preprocessor.getSourceManager();
    preprocessor.addPPCallbacks(
        std::make_unique<MacroWatcher>(preprocessor, output));
    preprocessor.EnterMainSourceFile();

    Token token;
    for (bool inName = false;;) {
      inName ? preprocessor.LexUnexpandedToken(token) : preprocessor.Lex(token);
      if (token.is(tok::eof))
        break;
      if (token.is(tok::eod)) // Ends a line such as `#map = ...`.
        continue;
      if (output.origins.size() == maxTokens)
        return refuseSize(preprocessor, token, maxTokens, "tokens");
      std::string spelling = preprocessor.getSpelling(token);
      append(token, spelling, sources);
      if (!followNesting(token, preprocessor) || stopsAtCheckpoint())
        return;
      char next =
          sources.getCharacterData(token.getLocation())[token.getLength()];
      inName = (inName || isSigil(spelling.back())) && continuesName(next);
    }
    output.text += '\n';
    output.isRestartable =
        isSwitchedOn(preprocessor, "AICORE_EXCEPTION_RESTART");
    output.skipsF32 = isSwitchedOn(preprocessor, "MC2_SKIP_F32");
    for (const auto &file :
         llvm::make_range(sources.fileinfo_begin(), sources.fileinfo_end()))
      output.files.insert(file.first.getName());
  }

  /// MLIR's parser recurses without a limit of its own.
  bool followNesting(const Token &token, Preprocessor &preprocessor) {
    constexpr int limit = 256;
    if (token.isOneOf(tok::l_paren, tok::l_square, tok::l_brace, tok::less,
                      tok::lessless))
      depth += static_cast<int>(token.getLength());
    else if (token.isOneOf(tok::r_paren, tok::r_square, tok::r_brace,
                           tok::greater, tok::greatergreater))
      depth = std::max(0, depth - static_cast<int>(token.getLength()));
    if (depth > limit)
      preprocessor.Diag(token, preprocessor.getDiagnostics().getCustomDiagID(
                                   DiagnosticsEngine::Error,
                                   "brackets are nested more than %0 deep"))
          << limit;
    return depth <= limit;
  }

  void append(const Token &token, StringRef spelling,
              const SourceManager &sources) {
    PresumedLoc origin =
        sources.getPresumedLoc(sources.getFileLoc(token.getLocation()));
    if (token.isAtStartOfLine())
      output.text.append(output.text.empty() ? 0 : 1, '\n')
          .append(origin.getColumn() - 1, ' ');
    else if (token.hasLeadingSpace())
      output.text += ' ';
    StringRef file =
        output.originNames->insert(origin.getFilename()).first->getKey();
    output.origins.push_back(
        {output.text.size(), file, origin.getLine(), origin.getColumn()});
    output.text += spelling;
  }

  PreprocessedSource &output;
  int depth = 0;
};

} // namespace

std::optional<PreprocessedSource> preprocess(StringRef path,
                                             const PreprocessorOptions &options,
                                             llvm::raw_ostream &diagnostics) {
  // In assembler mode, `#map = ...` is text. A comment that ends in a backslash
  // would silently swallow the next line.
  std::vector<const char *> arguments{"-x",
                                      "assembler-with-cpp",
                                      "-undef",
                                      "-nostdsysteminc",
                                      "-nobuiltininc",
                                      "-fno-digraphs",
                                      "-Wno-trigraphs",
                                      "-Werror=comment",
                                      "-Werror=null-character",
                                      "-ferror-limit",
                                      "20"};
  for (const std::string &flag : options.flags)
    arguments.push_back(flag.c_str());
  std::string input = path.str();
  arguments.push_back(input.c_str());

  auto invocation = std::make_shared<CompilerInvocation>();
  DiagnosticOptions flagOptions;
  TextDiagnosticPrinter flagPrinter(diagnostics, flagOptions);
  auto flagDiagnostics = CompilerInstance::createDiagnostics(
      *llvm::vfs::getRealFileSystem(), flagOptions, &flagPrinter,
      /*ShouldOwnClient=*/false);
  if (!CompilerInvocation::CreateFromArgs(*invocation, arguments,
                                          *flagDiagnostics))
    return std::nullopt;
  if (options.text)
    invocation->getPreprocessorOpts().addRemappedFile(
        path,
        llvm::MemoryBuffer::getMemBufferCopy(*options.text, path).release());
  CompilerInstance compiler(std::move(invocation));
  compiler.setVerboseOutputStream(llvm::nulls()); // No "1 error generated."
  compiler.createVirtualFileSystem();
  compiler.createDiagnostics(
      new TextDiagnosticPrinter(diagnostics, compiler.getDiagnosticOpts()));

  PreprocessedSource output;
  CollectTokens action(output);
  if (!compiler.ExecuteAction(action) || stopsAtCheckpoint())
    return std::nullopt;
  return output;
}

} // namespace mc2
