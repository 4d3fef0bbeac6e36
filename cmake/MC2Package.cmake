# Installs what find_package, pkg-config and users' lit suites read. All paths in
# those files are relative, so that the prefix can be moved.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/MC2)
set(data_folder ${CMAKE_INSTALL_DATADIR}/mc2)
set(generated ${PROJECT_BINARY_DIR}/package)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/MC2Config.cmake.in
  ${generated}/MC2Config.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS data_folder CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(${generated}/MC2ConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(EXPORT MC2Targets NAMESPACE MC2:: DESTINATION ${package_folder})
install(FILES
  ${generated}/MC2Config.cmake
  ${generated}/MC2ConfigVersion.cmake
  ${CMAKE_CURRENT_LIST_DIR}/MC2Ops.cmake
  ${PROJECT_SOURCE_DIR}/abi/socs.def
  DESTINATION ${package_folder})

file(RELATIVE_PATH programs_from_data
  ${CMAKE_INSTALL_FULL_DATADIR}/mc2 ${CMAKE_INSTALL_FULL_BINDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/lit.cfg.py.in ${generated}/lit.cfg.py @ONLY)
install(FILES ${generated}/lit.cfg.py DESTINATION ${data_folder})

function(mc2_pkg_config name description libraries)
  file(RELATIVE_PATH headers
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(CONFIGURE OUTPUT ${generated}/${name}.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@headers@

Name: @name@
Description: @description@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} @libraries@
]])
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

mc2_pkg_config(mc2 "The mc2 runtime" -lmc2_runtime)
mc2_pkg_config(mc2-jit "The mc2 compiler as a library" "-lmc2_jit -lmc2_runtime")
mc2_pkg_config(mc2-hccl "HCCL's C API on host memory" "-lhccl -lascendcl")
mc2_pkg_config(mc2-aclnn "CANN's MC2 operators on host memory" "-lopapi -lhccl -lascendcl")

add_custom_target(mc2_docs ALL)
function(mc2_reference_page name source flags)
  mc2_tablegen(mc2_docs_${name} ${source} docs/${name}.md ${flags})
  add_dependencies(mc2_docs mc2_docs_${name})
endfunction()
foreach(dialect mc2 mc2k mc2rt)
  mc2_reference_page(${dialect}-dialect dialects/${dialect}/Ops.td
    "-gen-dialect-doc -dialect=${dialect} -op-include-regex=^${dialect}[.]")
endforeach()
mc2_reference_page(mc2cpu-dialect compiler/backends/cpu/schedule/Schedules.td -gen-dialect-doc)
mc2_reference_page(mc2cuda-dialect compiler/backends/cuda/schedule/Schedules.td -gen-dialect-doc)
mc2_reference_page(ordered-op-interface dialects/mc2/OrderedOpInterface.td -gen-op-interface-docs)
mc2_reference_page(passes compiler/backends/AllPasses.td -gen-pass-doc)
install(DIRECTORY ${PROJECT_BINARY_DIR}/docs/ TYPE DOC FILES_MATCHING PATTERN *.md)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_NAME mc2)
include(CPack)
