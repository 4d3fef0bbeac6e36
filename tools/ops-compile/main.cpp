#include "compiler/driver/Driver.h"

#include "llvm/Support/InitLLVM.h"

#include <csignal>

int main(int argc, const char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  // A write beyond `ulimit -f` then fails, and gets a message.
  std::signal(SIGXFSZ, SIG_IGN);
  return mc2::runCompiler({argv + 1, argv + argc});
}
