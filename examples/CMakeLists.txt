add_executable(hccl-example hccl_example.c)
target_link_libraries(hccl-example PRIVATE MC2::hccl Threads::Threads)

add_executable(jit-example jit_example.c)
target_link_libraries(jit-example PRIVATE MC2::jit)

install(FILES hccl_example.c jit_example.c moe_layer.py rl_logprobs.py
  transformer_block.mlir
  DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(DIRECTORY custom_op DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
