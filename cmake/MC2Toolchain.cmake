# Finds LLVM, MLIR and Clang 22, and offers them as targets.
set(MC2_LLVM_PREFIX /usr/lib/llvm-22 CACHE PATH "Where LLVM 22 is installed")
find_package(MLIR 22.1 REQUIRED CONFIG HINTS ${MC2_LLVM_PREFIX}/lib/cmake/mlir)
# Clang's own package insists on every Clang tool being installed.
find_library(MC2_CLANG_LIBRARY clang-cpp HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_program(MC2_CLANG clang PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
find_program(MC2_LINKER ld.lld PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)

add_library(mc2_mlir INTERFACE)
target_include_directories(mc2_mlir SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(mc2_mlir INTERFACE MLIR LLVM mc2_headers)
# MLIR's templates are slow to optimise, and the time goes to LLVM anyway.
target_compile_options(mc2_mlir INTERFACE
  -fno-exceptions $<$<CONFIG:Release>:-O1>)

# mc2_compiler_library(<name> SOURCES <file>... [USES <name>...])
#
# Makes mc2_<name>, the library of one folder of the compiler.
function(mc2_compiler_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  list(TRANSFORM arg_USES PREPEND mc2_)
  add_library(mc2_${name} STATIC ${arg_SOURCES})
  target_link_libraries(mc2_${name} PUBLIC mc2_mlir ${arg_USES})
  target_precompile_headers(mc2_${name} REUSE_FROM mc2_precompiled)
endfunction()

# mc2_tablegen(<target> <file.td> <output> <flags> [<output> <flags>...])
function(mc2_tablegen target source)
  set(outputs)
  while(ARGN)
    list(POP_FRONT ARGN output flags)
    separate_arguments(flags)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${output})
    cmake_path(GET output PARENT_PATH folder)
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${output}
      COMMAND mlir-tblgen ${flags} -I ${PROJECT_SOURCE_DIR}
        -I ${MLIR_INCLUDE_DIRS} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
        --write-if-changed -o ${output} -d ${output}.d
      DEPENDS ${source}
      DEPFILE ${output}.d
      VERBATIM)
    list(APPEND outputs ${output})
  endwhile()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()
