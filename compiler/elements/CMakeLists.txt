mc2_compiler_library(elements
  SOURCES
    ElementFunctions.cpp
    ElementImport.cpp
    ElementSource.cpp
  USES compiler_support to_ordered)

set_source_files_properties(ElementSource.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/embedded)
file(READ ../include/mc2/element.h element_header)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../include/mc2/element.h)
file(CONFIGURE OUTPUT embedded/element.h.inc CONTENT "R\"mc2(@element_header@)mc2\"" @ONLY)
