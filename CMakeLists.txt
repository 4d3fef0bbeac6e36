cmake_minimum_required(VERSION 3.25)
# tools/dev has pip pack what the tree has built already, and build nothing.
if(SKBUILD AND MC2_BUILT_TREE)
  project(MC2 LANGUAGES NONE)
  foreach(component Unspecified python)
    install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${CMAKE_COMMAND}]]
      --install [[${MC2_BUILT_TREE}]] --component ${component} --prefix \"\${CMAKE_INSTALL_PREFIX}\")")
  endforeach()
  return()
endif()

# pip has no presets. The project needs Clang 22 anyway, and is tested with it.
if(SKBUILD)
  find_program(CMAKE_C_COMPILER clang-22)
  find_program(CMAKE_CXX_COMPILER clang++-22)
  if(NOT CMAKE_CXX_COMPILER)
    message(FATAL_ERROR "mc2 needs LLVM, MLIR and Clang 22, but clang++-22 is not on the "
      "path. On Debian 12, `tools/dev prepare` installs all that it needs.")
  endif()
  find_program(ccache ccache)
  if(ccache)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${ccache})
  endif()
endif()
project(MC2 VERSION 0.1.0 LANGUAGES C CXX)

option(MC2_BUILD_TESTS "Build the tests" ON)
option(MC2_BUILD_PYTHON "Build the Python package's extension, which needs nanobind" OFF)
set(MC2_SANITIZER "" CACHE STRING
  "Build only the runtime and its tests, with this value of -fsanitize")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
  -ffp-contract=off)
# Without this, ccache could not reuse a precompiled header.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
if(MC2_SANITIZER)
  add_compile_options(-fsanitize=${MC2_SANITIZER} -fno-sanitize-recover=all
    -gline-tables-only -fno-omit-frame-pointer
    # C callers may pass any int as an enum, and we refuse it by name.
    -fno-sanitize=enum)
  add_link_options(-fsanitize=${MC2_SANITIZER})
endif()
include_directories(${PROJECT_SOURCE_DIR})
# Generated headers are TableGen's code, not ours to warn about.
include_directories(SYSTEM ${PROJECT_BINARY_DIR})

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)

add_subdirectory(runtime)
if(MC2_SANITIZER)
  add_subdirectory(test/runtime)
  if(MC2_SANITIZER MATCHES fuzzer)
    include(MC2Toolchain)
    add_subdirectory(tools/common EXCLUDE_FROM_ALL)
    add_subdirectory(test/fuzz)
  endif()
  return()
endif()

# Kernels need no LLVM where they run, so the build machine's compiler makes them.
if(CMAKE_CROSSCOMPILING)
  find_program(MC2_OPS_COMPILE ops-compile NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  add_executable(MC2::ops-compile IMPORTED)
  set_property(TARGET MC2::ops-compile PROPERTY IMPORTED_LOCATION ${MC2_OPS_COMPILE})
  include(MC2Ops)
  add_subdirectory(ops)
  add_subdirectory(tools/common)
  add_executable(mc2-run tools/mc2-run/main.cpp)
  target_link_libraries(mc2-run PRIVATE mc2_harness mc2_ops)
  return()
endif()

include(MC2Toolchain)
include(MC2Ops)
include(MC2Package)

add_subdirectory(dialects)
add_subdirectory(compiler)
add_subdirectory(ops)
add_subdirectory(tools)
add_subdirectory(examples)
if(MC2_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(MC2_BUILD_TESTS)
  add_subdirectory(test)
endif()
