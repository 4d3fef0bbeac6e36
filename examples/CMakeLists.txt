add_executable(hccl-example hccl_example.c)
target_link_libraries(hccl-example PRIVATE MC2::hccl Threads::Threads)
