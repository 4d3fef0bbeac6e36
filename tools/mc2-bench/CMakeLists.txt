add_subdirectory(gpu)

set(MC2_PEERS_PREFIX "" CACHE PATH
  "Where to look for MKL, and for oneDNN and OpenBLAS before the system's folders")
set(MC2_PYTORCH_PYTHON python3 CACHE STRING "A Python that has PyTorch, NumPy, transformers and mc2")
find_path(dnnl_headers dnnl.hpp HINTS ${MC2_PEERS_PREFIX}/include NO_CACHE)
find_path(openblas_headers openblas_config.h
  HINTS ${MC2_PEERS_PREFIX}/include NO_CACHE)
find_library(dnnl_library dnnl HINTS ${MC2_PEERS_PREFIX}/lib NO_CACHE)
find_library(openblas_library openblas HINTS ${MC2_PEERS_PREFIX}/lib NO_CACHE)
find_library(gomp_library libgomp.so.1 HINTS ${MC2_PEERS_PREFIX}/lib NO_CACHE)
find_package(MPI QUIET COMPONENTS C)
if(NOT (dnnl_headers AND openblas_headers AND dnnl_library AND openblas_library
        AND gomp_library AND MPI_C_FOUND))
  message(STATUS "Leaving out mc2-bench: it needs oneDNN, OpenBLAS and Open MPI")
  return()
endif()

add_ops_library(mc2_unrestartable_ops SOURCES unrestartable.mlir)
add_ops_compile_options(unrestartable OPTIONS -DDTYPE=f32)

add_executable(mc2-bench
  CallsSuite.cpp CollectivesSuite.cpp CompileSuite.cpp CrowdingSuite.cpp FusedSuite.cpp
  GenerateSuite.cpp Grid.cpp GroupSuite.cpp LayersSuite.cpp main.cpp MatmulSuite.cpp Mkl.cpp
  ModelSuite.cpp MoeSuite.cpp OneDnn.cpp OpenBlas.cpp Operands.cpp Ourselves.cpp OverlapSuite.cpp
  PeerProcess.cpp PyTorch.cpp QuantSuite.cpp Report.cpp Restart.cpp Roofline.cpp ScalingSuite.cpp
  ServeSuite.cpp SlowLink.cpp Timing.cpp TrainSuite.cpp)
target_precompile_headers(mc2-bench PRIVATE
  ${PROJECT_SOURCE_DIR}/runtime/Precompiled.h <nlohmann/json.hpp>)
set_source_files_properties(Roofline.cpp PROPERTIES
  COMPILE_OPTIONS -ffp-contract=fast SKIP_PRECOMPILE_HEADERS ON)
set_property(SOURCE Mkl.cpp PROPERTY COMPILE_DEFINITIONS
  MC2_PEERS_PREFIX="${MC2_PEERS_PREFIX}")
set_property(SOURCE PyTorch.cpp PROPERTY COMPILE_DEFINITIONS
  MC2_PYTORCH_PYTHON="${MC2_PYTORCH_PYTHON}"
  MC2_BENCH_SCRIPTS="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(mc2-bench PRIVATE
  OMPI_SKIP_MPICXX MC2_MPIRUN="${MPIEXEC_EXECUTABLE}"
  MC2_OPS_COMPILE="$<TARGET_FILE:ops-compile>"
  MC2_OPS_SOURCES="${PROJECT_SOURCE_DIR}/ops")
target_include_directories(mc2-bench SYSTEM PRIVATE
  ${dnnl_headers} ${openblas_headers})
target_link_libraries(mc2-bench PRIVATE
  mc2_harness mc2_jit mc2_ops mc2_unrestartable_ops
  nlohmann_json::nlohmann_json MPI::MPI_C
  ${dnnl_library} ${openblas_library} ${gomp_library} ${CMAKE_DL_LIBS})
add_dependencies(mc2-bench mc2-bench-gpu)
# Current peers bring a newer C++ library along, which is found at run time.
target_link_options(mc2-bench PRIVATE LINKER:--allow-shlib-undefined)
