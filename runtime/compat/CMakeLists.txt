mc2_public_library(ascendcl ascendcl "acl*; mc2_acl_*"
  acl/DataTypes.cpp
  acl/Devices.cpp
  acl/Events.cpp
  acl/Graphs.cpp
  acl/Memory.cpp
  acl/Process.cpp
  acl/Streams.cpp
  acl/Unsupported.cpp)
target_link_libraries(ascendcl PRIVATE mc2_runtime mc2_device)

mc2_public_library(hccl hccl "Hccl*; mc2_hccl_*"
  hccl/Collectives.cpp
  hccl/Comm.cpp
  hccl/Communicators.cpp
  hccl/GroupCalls.cpp
  hccl/Unsupported.cpp)
target_link_libraries(hccl PUBLIC ascendcl PRIVATE mc2_runtime mc2_support)

# It needs neither of those, so that Python can have it beside CANN's own libraries.
add_library(mc2_cann_operators STATIC
  operators/Barriers.cpp
  operators/BatchMatmuls.cpp
  operators/Call.cpp
  operators/Combine.cpp
  operators/Dispatch.cpp
  operators/Exchanges.cpp
  operators/GroupedAllReduce.cpp
  operators/GroupedMatmuls.cpp
  operators/Kernels.cpp
  operators/Matmuls.cpp
  operators/Product.cpp
  operators/QuantizedSums.cpp
  operators/Routing.cpp
  operators/Scale.cpp
  operators/Tensor.cpp
  operators/UpdateExpert.cpp)
target_precompile_headers(mc2_cann_operators PRIVATE ../Precompiled.h)
target_link_libraries(mc2_cann_operators PUBLIC mc2_runtime mc2_support PRIVATE ${CMAKE_DL_LIBS})

include(aclnn/GenerateEntryPoints.cmake)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
mc2_generate_entry_points(${CMAKE_CURRENT_SOURCE_DIR}/aclnn/operators.txt
  ${generated}/include ${generated}/EntryPoints.cpp)
mc2_public_library(opapi opapi "acl*; mc2_aclnn_*"
  aclnn/CompiledOps.cpp
  aclnn/Executor.cpp
  aclnn/Handles.cpp
  aclnn/WeightFormats.cpp
  ${generated}/EntryPoints.cpp)
target_include_directories(opapi PUBLIC $<BUILD_INTERFACE:${generated}/include>)
target_link_libraries(opapi PUBLIC hccl PRIVATE mc2_cann_operators)
install(DIRECTORY ${generated}/include/ TYPE INCLUDE)

# The other names by which CANN's Makefiles link, and the folder in which they look.
set(links ${CMAKE_CURRENT_BINARY_DIR}/links)
function(mc2_install_link folder name target)
  file(MAKE_DIRECTORY ${links}/${folder})
  file(CREATE_LINK ${target} ${links}/${folder}/lib${name}.so SYMBOLIC)
  install(FILES ${links}/${folder}/lib${name}.so DESTINATION ${folder})
endfunction()
set(names ascendcl hccl opapi mc2_runtime mc2_ops)
foreach(pair acl:ascendcl acl_rt:ascendcl msprofiler:ascendcl hcomm:hccl hccl_fwk:hccl
    nnopbase:opapi opapi_math:opapi opapi_nn:opapi opapi_transformer:opapi)
  string(REGEX MATCH "(.*):(.*)" pair ${pair})
  list(APPEND names ${CMAKE_MATCH_1})
  mc2_install_link(${CMAKE_INSTALL_LIBDIR} ${CMAKE_MATCH_1} lib${CMAKE_MATCH_2}.so)
endforeach()
if(NOT CMAKE_INSTALL_LIBDIR STREQUAL "lib64")
  foreach(name IN LISTS names)
    mc2_install_link(lib64 ${name} ../${CMAKE_INSTALL_LIBDIR}/lib${name}.so)
  endforeach()
endif()
install(FILES set_env.sh DESTINATION ${CMAKE_INSTALL_DATADIR}/mc2)
