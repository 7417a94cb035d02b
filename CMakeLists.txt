cmake_minimum_required(VERSION 3.21)
project(tapegrad VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "An eager autograd tensor engine for CPUs")

option(TAPEGRAD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TAPEGRAD_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TAPEGRAD_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(TAPEGRAD_BUILD_PYTHON "Build the Python module" OFF)
option(TAPEGRAD_WITH_MPI "Build tapegrad::distributed" OFF)
set(TAPEGRAD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_library(tapegrad)
add_library(tapegrad::tapegrad ALIAS tapegrad)
target_compile_features(tapegrad PUBLIC cxx_std_20)
set_target_properties(tapegrad PROPERTIES LINKER_LANGUAGE CXX)

tapegrad_layer(tensor TBB::tbb spdlog::spdlog Eigen3::Eigen hwy::hwy)
tapegrad_layer(autograd)
tapegrad_layer(ops Eigen3::Eigen hwy::hwy)
tapegrad_layer(grad_ops hwy::hwy)
tapegrad_layer(io)
tapegrad_layer(nn)
target_include_directories(tapegrad PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

if(TAPEGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
