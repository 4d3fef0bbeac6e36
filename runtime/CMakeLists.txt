# The C headers alone: all that the compiler sees of the runtime.
add_library(mc2_headers INTERFACE)
target_include_directories(mc2_headers INTERFACE include)

# The runtime with its C++ interface, for our own tools and tests.
add_library(mc2_runtime_core STATIC
  comm/Communicator.cpp
  comm/Job.cpp
  comm/LocalSocket.cpp
  comm/Peers.cpp
  comm/Rendezvous.cpp
  comm/Schedule.cpp
  comm/Signature.cpp
  kernel/Arguments.cpp
  kernel/Call.cpp
  kernel/Context.cpp
  kernel/Library.cpp
  kernel/Manifest.cpp
  plan/Plan.cpp
  support/Error.cpp
  support/Handles.cpp
  support/Settings.cpp
  support/Waiting.cpp
  threads/Cpu.cpp
  threads/ThreadPool.cpp)
target_link_libraries(mc2_runtime_core
  PUBLIC mc2_headers fmt::fmt Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# What programs link: it exports the C API and nothing else.
add_library(mc2_runtime SHARED capi/Runtime.cpp)
add_library(MC2::runtime ALIAS mc2_runtime)
target_link_libraries(mc2_runtime PUBLIC mc2_headers PRIVATE mc2_runtime_core)
target_link_options(mc2_runtime PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/capi/exports.map")
