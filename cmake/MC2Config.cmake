# Gives MC2::runtime, MC2::hccl, MC2::ascendcl, the programs, and the functions
# that build ops.
include(${CMAKE_CURRENT_LIST_DIR}/MC2Targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/MC2Ops.cmake)
