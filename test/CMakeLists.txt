find_package(GTest REQUIRED)
find_program(MC2_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
# The system's Python is the one that sees the distribution's NumPy and psutil.
find_program(MC2_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)

add_library(mc2_reference STATIC reference/Reference.cpp)
target_link_libraries(mc2_reference PRIVATE OpenSSL::Crypto)
add_executable(mc2-reference reference/main.cpp)
target_link_libraries(mc2-reference PRIVATE mc2_reference)

add_executable(mc2-unit-tests
  harness/TensorTest.cpp
  ops/CollectivesTest.cpp
  ops/EdgeCasesTest.cpp
  ops/InvarianceTest.cpp
  ops/KnownAnswersTest.cpp
  ops/MemoryTest.cpp
  runtime/ArgumentsTest.cpp
  runtime/CommunicatorTest.cpp
  runtime/DeadRankTest.cpp
  runtime/PlanTest.cpp
  runtime/SettingsTest.cpp
  runtime/ThreadPoolTest.cpp
  support/Buffer.cpp
  support/Ranks.cpp
  support/RunOp.cpp)
target_link_libraries(mc2-unit-tests PRIVATE
  mc2_harness mc2_ops mc2_reference GTest::gmock_main)
set_target_properties(mc2-unit-tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/unit)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
configure_file(unit/lit.site.cfg.py.in unit/lit.site.cfg.py @ONLY)
file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mc2-lit
  CONTENT "#!/bin/sh\nexec '${MC2_TEST_PYTHON}' '${MC2_LIT}' --timeout 600 \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
