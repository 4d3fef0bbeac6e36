foreach(dialect mc2 mc2rt)
  mc2_tablegen(${dialect}_generated ${dialect}/Ops.td
    ${dialect}/Dialect.h.inc "-gen-dialect-decls -dialect=${dialect}"
    ${dialect}/Dialect.cpp.inc "-gen-dialect-defs -dialect=${dialect}"
    ${dialect}/Types.h.inc "-gen-typedef-decls -typedefs-dialect=${dialect}"
    ${dialect}/Types.cpp.inc "-gen-typedef-defs -typedefs-dialect=${dialect}"
    ${dialect}/Ops.h.inc -gen-op-decls
    ${dialect}/Ops.cpp.inc -gen-op-defs)
endforeach()
mc2_tablegen(mc2_attributes_generated mc2/Base.td
  mc2/Enums.h.inc -gen-enum-decls
  mc2/Enums.cpp.inc -gen-enum-defs
  mc2/Attributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=mc2"
  mc2/Attributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=mc2")
mc2_tablegen(mc2rt_attributes_generated mc2rt/Base.td
  mc2rt/Enums.h.inc -gen-enum-decls
  mc2rt/Enums.cpp.inc -gen-enum-defs)

add_library(mc2_dialects STATIC
  mc2/Dialect.cpp
  mc2/ExchangeOps.cpp
  mc2/LayerOps.cpp
  mc2/NamedOps.cpp
  mc2/OrderedOps.cpp
  mc2rt/Dialect.cpp)
add_dependencies(mc2_dialects
  mc2_generated mc2_attributes_generated
  mc2rt_generated mc2rt_attributes_generated)
target_link_libraries(mc2_dialects PUBLIC mc2_mlir)
