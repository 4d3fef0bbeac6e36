# Installs what find_package(MC2) reads.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/MC2)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/MC2ConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(EXPORT MC2Targets NAMESPACE MC2:: DESTINATION ${package_folder})
install(FILES
  ${CMAKE_CURRENT_LIST_DIR}/MC2Config.cmake
  ${CMAKE_CURRENT_LIST_DIR}/MC2Ops.cmake
  ${CMAKE_CURRENT_LIST_DIR}/socs.def
  ${PROJECT_BINARY_DIR}/MC2ConfigVersion.cmake
  DESTINATION ${package_folder})
