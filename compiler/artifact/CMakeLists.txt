mc2_compiler_library(artifact
  SOURCES
    Header.cpp
    HostCompiler.cpp
    KernelModule.cpp
    Manifest.cpp
    SharedLibrary.cpp
    UnmarkedParts.cpp
  USES compiler_support to_ordered)
target_link_libraries(mc2_artifact PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE SharedLibrary.cpp PROPERTY COMPILE_DEFINITIONS MC2_LINKER="${MC2_LINKER}")
