mc2_tablegen(mc2_passes_generated Passes.td Passes.h.inc "-gen-pass-decls -name MC2")
add_library(mc2_passes INTERFACE)
add_dependencies(mc2_passes mc2_passes_generated)

# Each uses only those before it.
foreach(folder support builder analysis numerics conversion/to_ordered conversion/to_kernels
    conversion/to_llvm transforms backends pipelines frontend elements artifact driver jit)
  add_subdirectory(${folder})
endforeach()

install(DIRECTORY include/ TYPE INCLUDE)
