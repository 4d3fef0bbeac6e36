mc2_compiler_library(jit_support SOURCES Cache.cpp ForkGuard.cpp Loader.cpp USES artifact)

mc2_public_library(mc2_jit jit mc2_jit_* Jit.cpp)
target_include_directories(mc2_jit PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(mc2_jit PUBLIC mc2_runtime PRIVATE mc2_driver mc2_jit_support)
# The cache tells builds of the compiler apart by this.
target_link_options(mc2_jit PRIVATE LINKER:--build-id)
set_property(TARGET mc2_jit APPEND PROPERTY INSTALL_RPATH ${LLVM_LIBRARY_DIR})
install(DIRECTORY include/ TYPE INCLUDE)
