#include "compiler/pipelines/Pipelines.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mc2::registerDialects(registry);
  mc2::registerPassesAndPipelines();
  constexpr int badInput = 2;
  return mlir::succeeded(
             mlir::MlirOptMain(argc, argv, "Runs mc2's passes\n", registry))
             ? 0
             : badInput;
}
