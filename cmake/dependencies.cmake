find_package(Threads REQUIRED)

# A conda environment on the PATH would lend its fmt to the system's spdlog, which then fails to
# compile. To use libraries from there, name it in CMAKE_PREFIX_PATH.
function(tapegrad_find_libraries)
  set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
  find_package(TBB REQUIRED)
  find_package(hwy REQUIRED)
  find_package(spdlog REQUIRED)
  # Asked for 3.4, Eigen 5 refuses; asked for a range, Eigen 3.4.0 does.
  find_package(Eigen3 REQUIRED NO_MODULE)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "tapegrad needs Eigen 3.4 or later, and found ${Eigen3_VERSION}")
  endif()
  find_package(nlohmann_json 3.9 REQUIRED)
  find_package(ZLIB REQUIRED)
endfunction()
tapegrad_find_libraries()

# Debian's CMake package for libzip fails to load unless libzip's command-line tools are installed.
find_package(PkgConfig REQUIRED)
pkg_check_modules(tapegrad_libzip REQUIRED IMPORTED_TARGET libzip)

if(TAPEGRAD_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()
