mc2_compiler_library(driver
  SOURCES
    Compilation.cpp
    Driver.cpp
    Options.cpp
    Outputs.cpp
  USES artifact elements frontend pipelines)
set_property(SOURCE Driver.cpp PROPERTY COMPILE_DEFINITIONS MC2_VERSION="${PROJECT_VERSION}")
