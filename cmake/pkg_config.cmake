# Installs NAME.pc, which finds the library from its own place, so that a prefix may be moved.
function(tapegrad_install_pc pc_name pc_description pc_requires pc_libraries)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
             OUTPUT_VARIABLE up)
  set(pc_prefix "\${pcfiledir}/${up}")
  # An absolute folder replaces the prefix.
  cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
  cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tapegrad.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${pc_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set(pc_requires "")
set(pc_libraries "-ltapegrad -pthread")
# A static library leaves its dependencies for the program to link.
if(library_type STREQUAL "STATIC_LIBRARY")
  set(pc_requires "Requires: tbb libhwy spdlog zlib libzip")
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  string(APPEND pc_libraries " -Wl,-z,nodelete")
endif()
tapegrad_install_pc(tapegrad "${PROJECT_DESCRIPTION}" "${pc_requires}" "${pc_libraries}")
if(TARGET tapegrad_distributed)
  tapegrad_install_pc(tapegrad-distributed "Data-parallel training over MPI; link with mpicxx"
                      "Requires: tapegrad" -ltapegrad_distributed)
endif()
