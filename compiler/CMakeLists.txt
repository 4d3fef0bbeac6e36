mc2_tablegen(mc2_passes_generated passes/Passes.td
  passes/Passes.h.inc "-gen-pass-decls -name MC2")

add_library(mc2_compiler STATIC
  driver/Compilation.cpp
  driver/Driver.cpp
  driver/Options.cpp
  emit/Backend.cpp
  emit/Header.cpp
  emit/KernelModule.cpp
  emit/Manifest.cpp
  emit/SharedLibrary.cpp
  frontend/Parser.cpp
  frontend/Preprocessor.cpp
  lowering/AbiBuilder.cpp
  lowering/ConvertToLLVM.cpp
  lowering/LowerRuntime.cpp
  passes/BatchInvariance.cpp
  passes/Bufferize.cpp
  passes/KernelSignature.cpp
  passes/Overlap.cpp
  passes/Restart.cpp
  passes/SizeAnalysis.cpp
  pipelines/Dialects.cpp
  pipelines/Pipelines.cpp
  support/Emitter.cpp
  support/Matrices.cpp
  target/Bf16Dot.cpp
  target/CpuCodegen.cpp
  target/CpuEmitter.cpp
  target/CpuTarget.cpp
  target/Elementwise.cpp
  target/Join.cpp
  target/Packing.cpp
  target/Product.cpp
  target/RegisterTiles.cpp)
add_dependencies(mc2_compiler mc2_passes_generated)
target_link_libraries(mc2_compiler PUBLIC mc2_dialects mc2_headers
  PRIVATE ${MC2_CLANG_LIBRARY} ${CMAKE_DL_LIBS})
set_property(SOURCE driver/Driver.cpp
  PROPERTY COMPILE_DEFINITIONS MC2_VERSION="${PROJECT_VERSION}")
set_property(SOURCE emit/SharedLibrary.cpp
  PROPERTY COMPILE_DEFINITIONS MC2_LINKER="${MC2_LINKER}")
