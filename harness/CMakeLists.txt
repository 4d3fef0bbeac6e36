add_library(mc2_harness STATIC
  CommandLine.cpp
  Npy.cpp
  RankProcesses.cpp
  Safetensors.cpp
  Scales.cpp
  ShardedCall.cpp
  Sharding.cpp
  StoredTensor.cpp
  Tensor.cpp
  TensorFiles.cpp)
target_link_libraries(mc2_harness
  PUBLIC mc2_runtime_core
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
