#include "compiler/driver/Driver.h"

#include "llvm/Support/InitLLVM.h"

int main(int argc, const char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  return mc2::runCompiler({argv + 1, argv + argc});
}
