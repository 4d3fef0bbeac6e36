mc2_compiler_library(to_llvm
  SOURCES
    AbiBuilder.cpp
    ConvertToLLVM.cpp
    LowerRuntime.cpp
    Splitting.cpp
  USES builder passes)
