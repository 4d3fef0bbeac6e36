cmake_minimum_required(VERSION 3.25)
project(User C)

add_executable(MC2::ops-compile IMPORTED)
set_target_properties(MC2::ops-compile PROPERTIES
  IMPORTED_LOCATION ${MC2_BUILD}/bin/ops-compile)
add_library(MC2::runtime SHARED IMPORTED)
set_target_properties(MC2::runtime PROPERTIES
  IMPORTED_LOCATION ${MC2_BUILD}/lib/libmc2_runtime.so
  INTERFACE_INCLUDE_DIRECTORIES ${MC2_SOURCE}/runtime/include)
include(${MC2_SOURCE}/cmake/MC2Ops.cmake)

add_ops_compile_options(${OP} OPTIONS -UCOLUMNS -DCOLUMNS=2)
add_ops_library(my_ops SOURCES my_layer.mlir)
add_ops_compile_options(ALL OPTIONS --target generic -DCOLUMNS=99)

add_executable(user user.c)
target_link_libraries(user PRIVATE my_ops)
