# In a wheel, the package's folder is the install prefix, with bin/ and lib/ in it.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(mc2_python NOMINSIZE NB_SUPPRESS_WARNINGS
  native/Array.cpp
  native/BufferCollectives.cpp
  native/Calls.cpp
  native/CannOperators.cpp
  native/Communicator.cpp
  native/DLPack.cpp
  native/Module.cpp
  native/Op.cpp
  native/Operand.cpp
  native/Placement.cpp
  native/Program.cpp
  native/PyTorch.cpp
  native/Shortcuts.cpp
  native/SizeTable.cpp)
# Calls go through the C API, so that the JIT's libraries and C code in the process
# share one runtime. The core gives only its reading of manifests, and its splits.
target_link_libraries(mc2_python PRIVATE mc2_cann_operators mc2_runtime mc2_runtime_core ${CMAKE_DL_LIBS})
target_link_options(mc2_python PRIVATE LINKER:--exclude-libs,ALL
  # A RUNPATH would hide the interpreter's own. Under conda we would then load the
  # system's C++ library, which is too old for a PyTorch that is imported later.
  LINKER:--disable-new-dtags)
set_target_properties(mc2_python PROPERTIES
  OUTPUT_NAME _core INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
if(SKBUILD)
  install(TARGETS mc2_python DESTINATION .)
else()
  install(TARGETS mc2_python DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
endif()
