include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tapegrad)

install(TARGETS tapegrad EXPORT tapegrad-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tapegrad-targets NAMESPACE tapegrad:: DESTINATION ${package_folder})
get_target_property(header_folders tapegrad INTERFACE_INCLUDE_DIRECTORIES)

# A file of its own, so that programs without MPI can use an installation that has it.
if(TARGET tapegrad_distributed)
  install(TARGETS tapegrad_distributed EXPORT tapegrad-distributed-targets)
  install(EXPORT tapegrad-distributed-targets NAMESPACE tapegrad:: DESTINATION ${package_folder})
  list(APPEND header_folders ${PROJECT_SOURCE_DIR}/distributed/include)
endif()

list(TRANSFORM header_folders REPLACE "^\\$<BUILD_INTERFACE:(.*)>$" "\\1")
foreach(folder IN LISTS header_folders)
  install(DIRECTORY ${folder}/tapegrad DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

get_target_property(library_type tapegrad TYPE)
configure_package_config_file(cmake/tapegrad-config.cmake.in tapegrad-config.cmake
                              INSTALL_DESTINATION ${package_folder} NO_SET_AND_CHECK_MACRO)
# Releases stay source-compatible, so any newer one will do.
write_basic_package_version_file(tapegrad-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tapegrad-config.cmake
              ${PROJECT_BINARY_DIR}/tapegrad-config-version.cmake DESTINATION ${package_folder})
include(cmake/pkg_config.cmake)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tapegrad)
