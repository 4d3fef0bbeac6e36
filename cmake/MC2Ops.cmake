# Builds kernel libraries with ops-compile. See docs/operators.md.
include_guard(GLOBAL)

# Holds each op's options as a property. Commands read them through generator
# expressions, so the order of the calls below does not matter.
add_library(mc2_ops_options INTERFACE)

set(MC2_SOC "" CACHE STRING "The SoC that selects among the options of \
add_ops_compile_options; by default ASCEND_COMPUTE_UNIT, or host")

# The family of a SoC, given its own name or that of a chip.
function(_mc2_soc_family name out)
  string(TOLOWER "${name}" lower)
  file(STRINGS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/socs.def lines REGEX "^MC2_SOC")
  set(families)
  foreach(line IN LISTS lines)
    string(REGEX MATCH "\"(.*)\", \"(.*)\"" line "${line}")
    set(family ${CMAKE_MATCH_1})
    string(REPLACE " " "|" chips "${CMAKE_MATCH_2}")
    if(lower STREQUAL family OR (chips AND lower MATCHES "^(${chips})"))
      set(${out} ${family} PARENT_SCOPE)
      return()
    endif()
    list(APPEND families ${family})
  endforeach()
  list(JOIN families ", " known)
  message(FATAL_ERROR
    "unknown compute unit '${name}'; the units are ${known}, and their chips")
endfunction()

function(_mc2_current_soc out)
  set(name host)
  if(MC2_SOC)
    set(name ${MC2_SOC})
  elseif(ASCEND_COMPUTE_UNIT)
    set(name ${ASCEND_COMPUTE_UNIT})
  endif()
  _mc2_soc_family("${name}" family)
  set(${out} ${family} PARENT_SCOPE)
endfunction()

# MatmulAllReduce, MatMulAllReduce and matmul_all_reduce name the same op.
function(_mc2_op_key name out)
  string(REGEX REPLACE "[^A-Za-z0-9]" "" name "${name}")
  string(TOLOWER "${name}" name)
  set(${out} "${name}" PARENT_SCOPE)
endfunction()

# add_ops_library(<name> SOURCES <op>.mlir... [<element functions>.cpp...])
#
# Makes lib<name>.so, <name>.h and <name>.json. Linking the target <name> gives
# a program the library, its header and the runtime.
function(add_ops_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" SOURCES)
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR
      "expected add_ops_library(<name> SOURCES <file>...), but got: ${ARGV}")
  endif()

  _mc2_current_soc(soc)
  set(work ${CMAKE_CURRENT_BINARY_DIR}/${name}.dir)
  file(MAKE_DIRECTORY ${work})
  set(objects)
  set(sources)
  set(elements)
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    if(source MATCHES "\\.(c|cc|cpp|cxx)$")
      list(APPEND elements ${source})
    else()
      list(APPEND sources ${source})
    endif()
  endforeach()
  # An op's dependency file names the element functions if it has any.
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM op)
    _mc2_op_key(${op} key)
    set(object ${work}/${op}.o)
    if(object IN_LIST objects)
      message(FATAL_ERROR "${name} has two sources for the op '${op}'")
    endif()
    set_property(GLOBAL APPEND PROPERTY MC2_DECLARED_OPS ${op})
    add_custom_command(OUTPUT ${object}
      COMMAND MC2::ops-compile -c ${source} ${elements} -o ${object} -MF ${object}.d
        --soc=${soc}
        "$<TARGET_PROPERTY:mc2_ops_options,MC2_OPTIONS_FOR_ALL>"
        "$<TARGET_PROPERTY:mc2_ops_options,MC2_OPTIONS_OF_${key}>"
      DEPENDS ${source} MC2::ops-compile
      DEPFILE ${object}.d
      COMMENT "Compiling op ${op}"
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects ${object})
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR})
  if(CMAKE_LIBRARY_OUTPUT_DIRECTORY)
    set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
    file(MAKE_DIRECTORY ${folder})
  endif()
  set(library ${folder}/lib${name}.so)
  add_custom_command(OUTPUT ${library} ${folder}/${name}.h ${folder}/${name}.json
    COMMAND MC2::ops-compile --shared ${objects} -o ${library}
    DEPENDS ${objects} MC2::ops-compile
    COMMENT "Linking op library ${name}"
    VERBATIM)
  add_custom_target(${name}_build ALL DEPENDS ${library})

  add_library(${name} SHARED IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION ${library}
    IMPORTED_SONAME lib${name}.so
    INTERFACE_INCLUDE_DIRECTORIES ${folder}
    INTERFACE_LINK_LIBRARIES MC2::runtime)
  add_dependencies(${name} ${name}_build)
endfunction()

# add_ops_compile_options([OP_NAME] <op>|ALL [COMPUTE_UNIT <soc>...]
#                         OPTIONS <option>...)
#
# An op is named after its source file. Calls accumulate, and the options for
# ALL come first, so that an op's own options win.
function(add_ops_compile_options)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" OP_NAME "COMPUTE_UNIT;OPTIONS")
  set(op ${arg_OP_NAME} ${arg_UNPARSED_ARGUMENTS})
  list(LENGTH op count)
  if(NOT count EQUAL 1)
    message(FATAL_ERROR "expected add_ops_compile_options([OP_NAME] <op>|ALL "
      "[COMPUTE_UNIT <soc>...] OPTIONS <option>...), but got: ${ARGV}")
  endif()
  _mc2_op_key(${op} key)
  set(property MC2_OPTIONS_FOR_ALL)
  if(NOT key STREQUAL "all")
    set(property MC2_OPTIONS_OF_${key})
    set_property(GLOBAL APPEND PROPERTY MC2_CONFIGURED_OPS ${op})
  endif()
  set(families)
  foreach(unit IN LISTS arg_COMPUTE_UNIT)
    _mc2_soc_family(${unit} family)
    list(APPEND families ${family})
  endforeach()
  _mc2_current_soc(soc)
  if(NOT families OR soc IN_LIST families)
    set_property(TARGET mc2_ops_options APPEND PROPERTY ${property} "${arg_OPTIONS}")
  endif()
endfunction()

function(_mc2_check_op_names)
  get_property(declared GLOBAL PROPERTY MC2_DECLARED_OPS)
  get_property(configured GLOBAL PROPERTY MC2_CONFIGURED_OPS)
  set(keys)
  foreach(op IN LISTS declared)
    _mc2_op_key(${op} key)
    list(APPEND keys ${key})
  endforeach()
  foreach(op IN LISTS configured)
    _mc2_op_key(${op} key)
    if(NOT key IN_LIST keys)
      list(JOIN declared ", " known)
      message(FATAL_ERROR
        "add_ops_compile_options: unknown op '${op}'; the ops are ${known}")
    endif()
  endforeach()
endfunction()
cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL _mc2_check_op_names)
