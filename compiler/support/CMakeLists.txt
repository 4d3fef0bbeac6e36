mc2_compiler_library(compiler_support
  SOURCES
    Checkpoint.cpp
    Files.cpp
    Subprocess.cpp)
