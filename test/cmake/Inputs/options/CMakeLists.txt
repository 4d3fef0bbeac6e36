cmake_minimum_required(VERSION 3.25)
project(Options NONE)
find_package(MC2 REQUIRED)

add_ops_compile_options(OP_NAME AllGather COMPUTE_UNIT Ascend910_9391 ${UNIT}
  OPTIONS -DAICORE_EXCEPTION_RESTART --cce-auto-sync=off
    "--kernel-template-input=A=1,2;B=3")
add_ops_library(two SOURCES ${OPS}/all_gather.mlir ${OPS}/all_reduce.mlir)
add_subdirectory(late)
