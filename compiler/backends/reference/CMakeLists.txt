mc2_tablegen(mc2_reference_passes_generated Passes.td
  Passes.h.inc "-gen-pass-decls -name Reference")

mc2_compiler_library(reference_backend
  SOURCES
    Attention.cpp
    Loops.cpp
    Matmul.cpp
    ReferenceBackend.cpp
    Rows.cpp
    Sampler.cpp
  USES backend backend_common numerics)
add_dependencies(mc2_reference_backend mc2_reference_passes_generated)
