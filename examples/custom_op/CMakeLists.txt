cmake_minimum_required(VERSION 3.25)
project(CustomOp C)

find_package(MC2 REQUIRED)
add_ops_library(my_ops SOURCES capped_layer.mlir cap.cpp)
add_ops_compile_options(CappedLayer OPTIONS -DCAP=30 -DAICORE_EXCEPTION_RESTART)

add_executable(capped_layer main.c)
target_link_libraries(capped_layer PRIVATE my_ops MC2::opapi MC2::hccl MC2::ascendcl)

configure_file(test/lit.cfg.py.in test/lit.cfg.py @ONLY)
