cmake_minimum_required(VERSION 3.25)
project(CustomOp C)

find_package(MC2 REQUIRED)
add_ops_library(my_ops SOURCES capped_layer.mlir cap.cpp)
add_ops_compile_options(CappedLayer OPTIONS -DCAP=30 -DAICORE_EXCEPTION_RESTART)

configure_file(test/lit.cfg.py.in test/lit.cfg.py @ONLY)
