foreach(tool mc2-opt ops-compile)
  add_executable(${tool} ${tool}/main.cpp)
  target_link_libraries(${tool} PRIVATE mc2_compiler)
endforeach()
add_executable(MC2::ops-compile ALIAS ops-compile)

foreach(tool mc2-demo mc2-run)
  add_executable(${tool} ${tool}/main.cpp)
  target_link_libraries(${tool} PRIVATE mc2_harness mc2_ops)
endforeach()

add_subdirectory(mc2-bench)
