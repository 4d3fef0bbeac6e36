mc2_compiler_library(to_kernels
  SOURCES
    Epilogues.cpp
    FormKernels.cpp
    Layers.cpp
    Matmuls.cpp
    RowGroups.cpp
  USES builder passes)
