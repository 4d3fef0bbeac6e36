# mc2_generate_entry_points(<table> <header folder> <source>)
#
# Writes a header for each entry of the table, and one source with all functions.
function(mc2_generate_entry_points table folder source)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table})
  file(READ ${table} text)
  string(REGEX REPLACE "#[^\n]*" "" text "${text}")
  string(REGEX REPLACE "\n +" " " text "${text}")
  string(REGEX MATCHALL "[^\n]+" entries "${text}")
  set(letters o i s b d f l t)
  set(types "aclTensor *" "int64_t " "const char *" "bool " "double " "float "
    "const aclIntArray *" "const aclTensorList *")
  set(definitions "")
  set(includes "")
  foreach(entry IN LISTS entries)
    if(NOT entry MATCHES "^([a-z0-9_]+) ([A-Za-z0-9]+) ([A-Za-z]+): (.*)$")
      message(FATAL_ERROR "${table}: cannot read '${entry}'")
    endif()
    set(header aclnn_${CMAKE_MATCH_1}.h)
    set(function aclnn${CMAKE_MATCH_2})
    set(operator ${CMAKE_MATCH_3})
    string(REPLACE ", " ";" parameters "${CMAKE_MATCH_4}")
    set(declared "")
    set(passed "")
    foreach(name IN LISTS parameters)
      set(type "const aclTensor *")
      if(name MATCHES "^(.) (.*)$")
        list(FIND letters ${CMAKE_MATCH_1} place)
        list(GET types ${place} type)
        set(name ${CMAKE_MATCH_2})
      endif()
      string(APPEND declared "\n    ${type}${name},")
      string(APPEND passed "    call.add(\"${name}\", ${name});\n")
    endforeach()
    set(first "aclnnStatus ${function}GetWorkspaceSize(${declared}
    uint64_t *workspaceSize,
    aclOpExecutor **executor)")
    set(second "aclnnStatus ${function}(void *workspace, uint64_t workspaceSize,
    aclOpExecutor *executor, aclrtStream stream)")
    file(CONFIGURE OUTPUT ${folder}/aclnnop/${header} @ONLY CONTENT [[
// CANN's @function@; see docs/guide/aclnn.md. Link with -lopapi.
#pragma once

#include "aclnn/aclnn_base.h"
#include "aclnnop/aclnn_util.h"
#include "hccl/hccl.h"

#ifdef __cplusplus
extern "C" {
#endif

ACLNN_API @first@;

ACLNN_API @second@;

#ifdef __cplusplus
}
#endif
]])
    string(APPEND includes "#include \"aclnnop/${header}\"\n")
    string(APPEND definitions "
${first} {
  return prepare(\"${function}\", ${operator}, workspaceSize, executor, [&](Arguments &call) {
${passed}  });
}

aclnnStatus ${function}(void *, uint64_t, aclOpExecutor *executor, aclrtStream stream) {
  return mc2_aclnn_launch(\"${function}\", executor, stream);
}
")
  endforeach()
  file(CONFIGURE OUTPUT ${folder}/aclnnop/aclnn_ops_transformer.h @ONLY CONTENT [[
// All of the operators.
#pragma once

@includes@]])
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "aclnnop/aclnn_ops_transformer.h"
#include "runtime/compat/aclnn/Executor.h"

using namespace mc2::cann;
@definitions@]])
endfunction()
