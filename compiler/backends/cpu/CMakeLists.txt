mc2_tablegen(mc2_cpu_passes_generated Passes.td Passes.h.inc "-gen-pass-decls -name Cpu")
mc2_tablegen(mc2_cpu_schedules_generated schedule/Schedules.td
  schedule/Dialect.h.inc -gen-dialect-decls
  schedule/Dialect.cpp.inc -gen-dialect-defs
  schedule/Schedules.h.inc -gen-attrdef-decls
  schedule/Schedules.cpp.inc -gen-attrdef-defs)

mc2_compiler_library(cpu_backend
  SOURCES
    Codegen.cpp
    CpuBackend.cpp
    Shuffles.cpp
    attention/Attention.cpp
    attention/Tasks.cpp
    attention/VectorMatrix.cpp
    matmul/Bf16Dot.cpp
    matmul/BlockMatmul.cpp
    matmul/Finish.cpp
    matmul/InPlace.cpp
    matmul/Int8.cpp
    matmul/Join.cpp
    matmul/Matmul.cpp
    matmul/MatmulLoops.cpp
    matmul/MatmulStep.cpp
    matmul/MicroKernel.cpp
    matmul/Packing.cpp
    matmul/Quantized.cpp
    rows/RowLoops.cpp
    rows/Rows.cpp
    rows/Transposition.cpp
    sampler/Sampler.cpp
    schedule/Schedules.cpp
    schedule/SelectSchedules.cpp
  USES backend backend_common numerics transforms)
add_dependencies(mc2_cpu_backend mc2_cpu_passes_generated mc2_cpu_schedules_generated)
