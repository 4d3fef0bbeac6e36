mc2_compiler_library(backend_common
  SOURCES
    KernelCodegen.cpp
    Regions.cpp
    RowBuffers.cpp
    RowWalks.cpp
    Weights.cpp
  USES builder)
