mc2_tablegen(mc2_cuda_passes_generated Passes.td Passes.h.inc "-gen-pass-decls -name Cuda")
mc2_tablegen(mc2_cuda_schedules_generated schedule/Schedules.td
  schedule/Dialect.h.inc -gen-dialect-decls
  schedule/Dialect.cpp.inc -gen-dialect-defs
  schedule/Schedules.h.inc -gen-attrdef-decls
  schedule/Schedules.cpp.inc -gen-attrdef-defs)

mc2_compiler_library(cuda_backend
  SOURCES
    Attention.cpp
    Codegen.cpp
    Copies.cpp
    CudaBackend.cpp
    CudaEmitter.cpp
    Hopper.cpp
    Memories.cpp
    Plans.cpp
    Rows.cpp
    Sampler.cpp
    lowering/Outline.cpp
    lowering/Ptx.cpp
    lowering/ToPtx.cpp
    matmul/BlockMatmul.cpp
    matmul/Chunks.cpp
    matmul/Join.cpp
    matmul/Matmul.cpp
    matmul/Operands.cpp
    matmul/Problem.cpp
    matmul/Streamed.cpp
    matmul/TensorStreamed.cpp
    matmul/TensorTiled.cpp
    matmul/Tiled.cpp
    schedule/Schedules.cpp
    schedule/SelectSchedules.cpp
  USES backend backend_common compiler_support numerics)
add_dependencies(mc2_cuda_backend mc2_cuda_passes_generated mc2_cuda_schedules_generated)
