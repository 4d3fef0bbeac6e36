add_executable(mc2-gpu-check
  DigestChecks.cpp ExpertChecks.cpp LayoutChecks.cpp LocalCall.cpp main.cpp Runner.cpp
  ShardedChecks.cpp Summary.cpp TensorCores.cpp Tensors.cpp WholeCall.cpp)
target_precompile_headers(mc2-gpu-check PRIVATE ${PROJECT_SOURCE_DIR}/runtime/Precompiled.h)
target_link_libraries(mc2-gpu-check PRIVATE mc2_harness)
