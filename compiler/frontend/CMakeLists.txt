mc2_compiler_library(frontend
  SOURCES
    Marks.cpp
    Parser.cpp
    Preprocessor.cpp
  USES compiler_support dialects)
target_link_libraries(mc2_frontend PRIVATE ${MC2_CLANG_LIBRARY})
