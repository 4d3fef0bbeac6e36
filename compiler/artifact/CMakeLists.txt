mc2_compiler_library(artifact
  SOURCES
    AclnnHeaders.cpp
    Header.cpp
    HostCompiler.cpp
    KernelModule.cpp
    Manifest.cpp
    SharedLibrary.cpp
    UnmarkedParts.cpp
  USES compiler_support to_ordered)
target_link_libraries(mc2_artifact PRIVATE ${CMAKE_DL_LIBS})
