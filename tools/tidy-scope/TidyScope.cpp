// A plugin that keeps clang-tidy to the project's own declarations. Some checks
// would otherwise walk all of MLIR for each source, and then report nothing
// there.

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

using namespace clang;

namespace {

struct ScopeSetter : ASTConsumer {
  void HandleTranslationUnit(ASTContext &context) override {
    std::vector<Decl *> own;
    for (Decl *declaration : context.getTranslationUnitDecl()->decls())
      if (!context.getSourceManager().isInSystemHeader(
              declaration->getLocation()))
        own.push_back(declaration);
    context.setTraversalScope(own);
  }
};

struct TidyScope : PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &,
                                                 StringRef) override {
    return std::make_unique<ScopeSetter>();
  }
  bool ParseArgs(const CompilerInstance &,
                 const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

// NOLINTBEGIN(bugprone-throwing-static-initialization): Clang finds it so.
const FrontendPluginRegistry::Add<TidyScope>
    registration("mc2-tidy-scope", "Skips the system's headers");
// NOLINTEND(bugprone-throwing-static-initialization)

} // namespace
