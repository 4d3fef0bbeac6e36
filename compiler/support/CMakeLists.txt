mc2_compiler_library(compiler_support
  SOURCES
    Checkpoint.cpp
    Files.cpp
    Subprocess.cpp)
target_link_libraries(mc2_compiler_support PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE Subprocess.cpp
  PROPERTY COMPILE_DEFINITIONS MC2_LLVM_PROGRAMS="${LLVM_TOOLS_BINARY_DIR}")
