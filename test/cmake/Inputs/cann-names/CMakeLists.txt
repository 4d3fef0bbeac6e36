cmake_minimum_required(VERSION 3.25)
project(CannNames NONE)
find_package(MC2 REQUIRED)

file(GLOB sources ${OPS}/*.mlir)
add_ops_library(all_ops SOURCES ${sources})
foreach(name
    AllGatherMatmul MatmulReduceScatter MatmulAllReduce MatmulAlltoAll AlltoAllMatmul
    InplaceMatmulAllReduceAddRmsNorm GroupedMatmul AlltoAllvGroupedMatMul
    GroupedMatMulAlltoAllv MoeDistributeDispatch MoeDistributeCombine DistributeBarrier)
  add_ops_compile_options(OP_NAME ${name} OPTIONS -DNAMED_${name})
endforeach()
