mc2_compiler_library(builder
  SOURCES
    Emitter.cpp
    KernelEmitter.cpp
    Lanes.cpp
    Matrices.cpp
    TensorBuilder.cpp
  USES dialects)
