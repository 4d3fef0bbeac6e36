foreach(dialect mc2 mc2k mc2rt tm_tensor)
  mc2_tablegen(${dialect}_generated ${dialect}/Ops.td
    ${dialect}/Dialect.h.inc "-gen-dialect-decls -dialect=${dialect}"
    ${dialect}/Dialect.cpp.inc "-gen-dialect-defs -dialect=${dialect}"
    ${dialect}/Ops.h.inc "-gen-op-decls -op-include-regex=^${dialect}[.]"
    ${dialect}/Ops.cpp.inc "-gen-op-defs -op-include-regex=^${dialect}[.]")
endforeach()
foreach(dialect mc2 mc2rt)
  mc2_tablegen(${dialect}_types_generated ${dialect}/Base.td
    ${dialect}/Types.h.inc "-gen-typedef-decls -typedefs-dialect=${dialect}"
    ${dialect}/Types.cpp.inc "-gen-typedef-defs -typedefs-dialect=${dialect}"
    ${dialect}/Enums.h.inc -gen-enum-decls
    ${dialect}/Enums.cpp.inc -gen-enum-defs)
endforeach()
mc2_tablegen(mc2_attributes_generated mc2/Base.td
  mc2/Attributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=mc2"
  mc2/Attributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=mc2")
mc2_tablegen(mc2_interface_generated mc2/OrderedOpInterface.td
  mc2/OrderedOpInterface.h.inc -gen-op-interface-decls
  mc2/OrderedOpInterface.cpp.inc -gen-op-interface-defs)

# Parsing these headers would take most of the time of each source of the compiler.
add_library(mc2_precompiled OBJECT Precompiled.cpp)
target_precompile_headers(mc2_precompiled PRIVATE Precompiled.h)
target_link_libraries(mc2_precompiled PRIVATE mc2_mlir)
add_dependencies(mc2_precompiled mc2_generated mc2k_generated mc2rt_generated tm_tensor_generated
  mc2_types_generated mc2rt_types_generated mc2_attributes_generated mc2_interface_generated)

mc2_compiler_library(dialects
  SOURCES
    mc2/Dialect.cpp
    mc2/ExchangeOps.cpp
    mc2/LayerOps.cpp
    mc2/MatmulForms.cpp
    mc2/NamedOps.cpp
    mc2/OrderedOps.cpp
    mc2/RowOps.cpp
    mc2/ScalarOps.cpp
    mc2/ShapeChecks.cpp
    mc2k/Dialect.cpp
    mc2rt/Dialect.cpp
    tm_tensor/Dialect.cpp)
