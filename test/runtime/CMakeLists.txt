# These need no compiler, so that they can be built with a sanitizer.
find_package(GTest REQUIRED)
set(MC2_OPS_LIBRARY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmc2_ops.so CACHE FILEPATH
  "The bundled ops, for the tests")
set(MC2_UNIT_TEST_FOLDER ${PROJECT_BINARY_DIR}/test/unit CACHE PATH
  "Where lit finds GoogleTest programs")

add_library(mc2_reference STATIC ../reference/Reference.cpp)
target_link_libraries(mc2_reference PRIVATE OpenSSL::Crypto)

add_library(mc2_test_support STATIC
  ../support/Buffer.cpp
  ../support/PlainOps.cpp
  ../support/Ranks.cpp
  ../support/RunOp.cpp)
target_compile_definitions(mc2_test_support PRIVATE MC2_OPS_LIBRARY="${MC2_OPS_LIBRARY}")
target_link_libraries(mc2_test_support PUBLIC mc2_runtime_core mc2_reference GTest::gmock_main)

add_executable(mc2-runtime-tests
  AclTest.cpp
  AgreementTest.cpp
  ArgumentsTest.cpp
  CommunicatorTest.cpp
  CpuQuotaTest.cpp
  DeadRankTest.cpp
  DeviceTest.cpp
  HcclTest.cpp
  JobTest.cpp
  ManifestTest.cpp
  PlainCollectivesTest.cpp
  PlanTest.cpp
  ReductionTest.cpp
  RetryTest.cpp
  SettingsTest.cpp
  StartupTest.cpp
  ThreadPoolTest.cpp
  TlsTest.cpp
  WireTest.cpp)
target_link_libraries(mc2-runtime-tests PRIVATE mc2_test_support mc2_runtime hccl)
target_precompile_headers(mc2-runtime-tests PRIVATE
  ${PROJECT_SOURCE_DIR}/runtime/Precompiled.h <gmock/gmock.h>)
# GoogleTest's macros are slow to optimise, and the time goes to the runtime.
target_compile_options(mc2-runtime-tests PRIVATE -O0)
set_target_properties(mc2-runtime-tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${MC2_UNIT_TEST_FOLDER})
