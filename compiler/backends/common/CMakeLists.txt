mc2_compiler_library(backend_common
  SOURCES
    Blocks.cpp
    Cache.cpp
    ElementCode.cpp
    KernelCodegen.cpp
    Query.cpp
    Regions.cpp
    RowBuffers.cpp
    RowWalks.cpp
    TensorCoreModel.cpp
    Weights.cpp
  USES builder compiler_support numerics)
