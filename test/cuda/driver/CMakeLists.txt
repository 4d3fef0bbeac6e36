# A libcuda.so.1 that interprets PTX. Tests put its folder on LD_LIBRARY_PATH.
add_library(mc2_cuda_standin SHARED
  api/Allocations.cpp
  api/Copies.cpp
  api/Devices.cpp
  api/Driver.cpp
  api/Errors.cpp
  api/Modules.cpp
  api/Stream.cpp
  api/Synchronization.cpp
  api/TensorMaps.cpp
  instructions/Bits.cpp
  instructions/Collectives.cpp
  instructions/Comparisons.cpp
  instructions/Conversions.cpp
  instructions/Floats.cpp
  instructions/Instructions.cpp
  instructions/Integers.cpp
  instructions/Matrices.cpp
  instructions/Mbarriers.cpp
  instructions/Memory.cpp
  instructions/Moves.cpp
  instructions/TensorCopies.cpp
  machine/AddressSpaces.cpp
  machine/AsyncAccesses.cpp
  machine/DeviceMemory.cpp
  machine/Interpreter.cpp
  machine/Mbarriers.cpp
  machine/Races.cpp
  machine/TensorCore.cpp
  machine/Warpgroups.cpp
  ptx/Builder.cpp
  ptx/Decoder.cpp
  ptx/Parser.cpp
  ptx/Registers.cpp)
target_link_libraries(mc2_cuda_standin PRIVATE fmt::fmt Threads::Threads)
set_target_properties(mc2_cuda_standin PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/cuda/lib
  CXX_VISIBILITY_PRESET hidden)
# Registers and memory hold values of any type, and integers wrap around.
target_compile_options(mc2_cuda_standin PRIVATE -fno-strict-aliasing -fwrapv -fno-math-errno)

# It runs only where it is built, and a warp's lanes fill the widest vectors.
include(CheckCXXSourceRuns)
foreach(level v4 v3)
  check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-${level}\"); }"
    MC2_HOST_HAS_X86_64_${level})
  if(MC2_HOST_HAS_X86_64_${level})
    target_compile_options(mc2_cuda_standin PRIVATE -march=x86-64-${level} -mprefer-vector-width=512)
    break()
  endif()
endforeach()
