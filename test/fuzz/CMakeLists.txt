# Only the preset `address` builds it. In the others, it is here for clang-tidy.
add_executable(mc2-fuzz Files.cpp Libraries.cpp Wire.cpp main.cpp)
target_include_directories(mc2-fuzz SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(mc2-fuzz PRIVATE mc2_harness LLVM)
target_link_options(mc2-fuzz PRIVATE -fsanitize=fuzzer)
if(MC2_SANITIZER)
  target_sources(mc2-fuzz PRIVATE
    ${PROJECT_SOURCE_DIR}/compiler/jit/Cache.cpp
    ${PROJECT_SOURCE_DIR}/compiler/support/Files.cpp)
else()
  set_target_properties(mc2-fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
