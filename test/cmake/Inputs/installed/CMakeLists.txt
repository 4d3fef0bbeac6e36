cmake_minimum_required(VERSION 3.25)
project(User CXX)
set(CMAKE_CXX_STANDARD 14)

find_package(MC2 0.1 REQUIRED)
add_ops_library(user_ops SOURCES ../../../../ops/matmul_all_reduce.mlir)
add_ops_compile_options(ALL OPTIONS -DDTYPE=f32 --target=generic)

add_executable(user main.cc)
target_link_libraries(user PRIVATE user_ops MC2::ops)
