mc2_tablegen(mc2_passes_generated passes/Passes.td
  passes/Passes.h.inc "-gen-pass-decls -name MC2")

add_library(mc2_compiler STATIC
  analysis/CodeDigest.cpp
  analysis/Invariance.cpp
  analysis/Replication.cpp
  analysis/Roles.cpp
  analysis/SizeAnalysis.cpp
  driver/Compilation.cpp
  driver/Driver.cpp
  driver/Options.cpp
  driver/Outputs.cpp
  elements/ElementFunctions.cpp
  elements/ElementImport.cpp
  elements/ElementSource.cpp
  emit/Backend.cpp
  emit/Header.cpp
  emit/KernelModule.cpp
  emit/Manifest.cpp
  emit/SharedLibrary.cpp
  emit/UnmarkedParts.cpp
  frontend/Parser.cpp
  frontend/Preprocessor.cpp
  lowering/AbiBuilder.cpp
  lowering/ConvertToLLVM.cpp
  lowering/LowerRuntime.cpp
  ordering/Collectives.cpp
  ordering/Contractions.cpp
  ordering/Exchanges.cpp
  ordering/Inlining.cpp
  ordering/Layers.cpp
  ordering/Linalg.cpp
  ordering/LinalgNest.cpp
  ordering/NamedOps.cpp
  ordering/Ordering.cpp
  ordering/Pinning.cpp
  ordering/TensorBuilder.cpp
  ordering/TensorOps.cpp
  passes/BatchInvariance.cpp
  passes/Bufferize.cpp
  passes/DigestCode.cpp
  passes/ElementwiseFusion.cpp
  passes/ExchangeOverlap.cpp
  passes/Fuse.cpp
  passes/Groups.cpp
  passes/KernelSignature.cpp
  passes/Overlap.cpp
  passes/Restart.cpp
  passes/SizeChecks.cpp
  passes/Specialize.cpp
  passes/VerifyInvariance.cpp
  pipelines/Dialects.cpp
  pipelines/Pipelines.cpp
  support/Checkpoint.cpp
  support/Emitter.cpp
  support/ExactOps.cpp
  support/Files.cpp
  support/Matrices.cpp
  support/Subprocess.cpp
  target/Attention.cpp
  target/Bf16Dot.cpp
  target/Conversions.cpp
  target/CpuCodegen.cpp
  target/CpuEmitter.cpp
  target/CpuTarget.cpp
  target/Elementwise.cpp
  target/Int8.cpp
  target/Join.cpp
  target/Lanes.cpp
  target/MathRoutines.cpp
  target/Packing.cpp
  target/Product.cpp
  target/ProductOps.cpp
  target/ProductStep.cpp
  target/Quantized.cpp
  target/RegisterTiles.cpp
  target/RowGroup.cpp
  target/RowLoops.cpp
  target/RowProducts.cpp
  target/Sampler.cpp)
add_dependencies(mc2_compiler mc2_passes_generated)
target_link_libraries(mc2_compiler PUBLIC mc2_dialects mc2_headers
  PRIVATE ${MC2_CLANG_LIBRARY} ${CMAKE_DL_LIBS})
set_property(SOURCE driver/Driver.cpp
  PROPERTY COMPILE_DEFINITIONS MC2_VERSION="${PROJECT_VERSION}")
set_property(SOURCE emit/SharedLibrary.cpp
  PROPERTY COMPILE_DEFINITIONS MC2_LINKER="${MC2_LINKER}")

set_source_files_properties(elements/ElementSource.cpp PROPERTIES
  COMPILE_DEFINITIONS MC2_CLANG="${MC2_CLANG}"
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/embedded)
file(READ include/mc2/element.h element_header)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/mc2/element.h)
file(CONFIGURE OUTPUT embedded/element.h.inc CONTENT "R\"mc2(@element_header@)mc2\"" @ONLY)

mc2_public_library(mc2_jit jit mc2_jit_*
  jit/Cache.cpp jit/ForkGuard.cpp jit/Jit.cpp jit/Loader.cpp)
target_include_directories(mc2_jit PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/jit/include>)
target_link_libraries(mc2_jit PUBLIC mc2_runtime PRIVATE mc2_compiler)
# The cache tells builds of the compiler apart by this.
target_link_options(mc2_jit PRIVATE LINKER:--build-id)
set_property(TARGET mc2_jit APPEND PROPERTY INSTALL_RPATH ${LLVM_LIBRARY_DIR})
install(DIRECTORY include/ jit/include/ TYPE INCLUDE)
