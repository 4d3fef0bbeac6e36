# Only its headers: the library is loaded when a job spans hosts.
find_path(MC2_FABRIC_HEADERS rdma/fabric.h REQUIRED)
# xxHash is compiled in from its header.
find_path(MC2_XXHASH_HEADERS xxhash.h REQUIRED)
find_package(OpenSSL 3 REQUIRED)

# The C headers alone: all that the compiler sees of the runtime.
add_library(mc2_headers INTERFACE)
set_target_properties(mc2_headers PROPERTIES EXPORT_NAME headers)
target_include_directories(mc2_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

add_library(mc2_support STATIC
  support/Error.cpp
  support/Handles.cpp
  support/Hash.cpp
  support/Interruption.cpp
  support/Log.cpp
  support/Process.cpp
  support/Text.cpp
  support/Token.cpp
  support/Version.cpp
  support/Waiting.cpp)
set_property(SOURCE support/Version.cpp
  PROPERTY COMPILE_DEFINITIONS MC2_VERSION="${PROJECT_VERSION}")
target_include_directories(mc2_support SYSTEM PRIVATE ${MC2_XXHASH_HEADERS})
target_link_libraries(mc2_support
  PUBLIC mc2_headers fmt::fmt Threads::Threads
  PRIVATE OpenSSL::Crypto)

add_library(mc2_device STATIC
  device/cpu/CpuDevice.cpp
  device/cpu/CpuQueue.cpp
  device/cuda/CallStream.cpp
  device/cuda/Card.cpp
  device/cuda/CudaQueue.cpp
  device/cuda/Driver.cpp
  device/cuda/Runs.cpp)
target_link_libraries(mc2_device PUBLIC mc2_support PRIVATE ${CMAKE_DL_LIBS})

# The runtime with its C++ interface, for our own tools and tests.
add_library(mc2_runtime_core STATIC
  comm/Communicator.cpp
  comm/Exchange.cpp
  comm/RowMover.cpp
  comm/Schedule.cpp
  comm/Slots.cpp
  comm/Trace.cpp
  comm/Waiter.cpp
  comm/collectives/Algorithms.cpp
  comm/collectives/Blocks.cpp
  comm/collectives/Collectives.cpp
  comm/collectives/HostCopies.cpp
  comm/collectives/Reduction.cpp
  comm/collectives/Transfers.cpp
  comm/cuda/CardTransport.cpp
  comm/cuda/PeerTransport.cpp
  comm/cuda/SharedSlots.cpp
  comm/net/ControlLinks.cpp
  comm/net/DataLinks.cpp
  comm/net/Fabric.cpp
  comm/net/FabricLibrary.cpp
  comm/net/Gate.cpp
  comm/net/Network.cpp
  comm/net/Recovery.cpp
  comm/net/RetryRules.cpp
  comm/net/Updates.cpp
  comm/ranks/Peers.cpp
  comm/ranks/RankInfo.cpp
  comm/ranks/SharedMemory.cpp
  comm/ranks/Signature.cpp
  comm/sockets/Address.cpp
  comm/sockets/Channel.cpp
  comm/sockets/LocalSocket.cpp
  comm/sockets/Socket.cpp
  comm/sockets/Tcp.cpp
  comm/sockets/Tls.cpp
  comm/startup/Job.cpp
  comm/startup/Launcher.cpp
  comm/startup/NameHold.cpp
  comm/startup/RankTable.cpp
  comm/startup/Rendezvous.cpp
  comm/startup/Secret.cpp
  comm/startup/Startup.cpp
  kernel/Agreement.cpp
  kernel/Arguments.cpp
  kernel/Call.cpp
  kernel/Context.cpp
  kernel/Fingerprint.cpp
  kernel/Library.cpp
  kernel/Manifest.cpp
  kernel/Migration.cpp
  kernel/cuda/CudaExecutor.cpp
  kernel/cuda/Staging.cpp
  plan/Plan.cpp
  settings/Profile.cpp
  settings/Settings.cpp
  settings/StrayVariables.cpp
  settings/Values.cpp
  settings/Variables.cpp
  support/Json.cpp
  threads/Cpu.cpp
  threads/CpuQuota.cpp
  threads/Tasks.cpp
  threads/ThreadPool.cpp)
target_precompile_headers(mc2_runtime_core PRIVATE Precompiled.h)
target_include_directories(mc2_runtime_core SYSTEM PRIVATE ${MC2_FABRIC_HEADERS})
target_link_libraries(mc2_runtime_core
  PUBLIC mc2_device
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::SSL ${CMAKE_DL_LIBS})

# mc2_public_library(<target> <name> <symbols> <source>...)
#
# A library for programs, MC2::<name>, which exports <symbols> and nothing else.
function(mc2_public_library target name symbols)
  add_library(${target} SHARED ${ARGN})
  add_library(MC2::${name} ALIAS ${target})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${symbols}; local: *; };\n")
  # Its threads and fork handlers last as long as the process.
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${script}" LINKER:-z,nodelete)
  target_link_libraries(${target} PUBLIC mc2_headers)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} LINK_DEPENDS ${script} INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} EXPORT MC2Targets)
endfunction()

mc2_public_library(mc2_runtime runtime mc2_*
  capi/Collectives.cpp capi/Communicators.cpp capi/Ops.cpp capi/Process.cpp)
target_link_libraries(mc2_runtime PRIVATE mc2_runtime_core)

add_subdirectory(compat)

install(TARGETS mc2_headers EXPORT MC2Targets)
install(DIRECTORY include/ TYPE INCLUDE)
