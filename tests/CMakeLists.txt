find_package(GTest REQUIRED)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND TAPEGRAD_SANITIZE MATCHES "address")
  add_subdirectory(fuzz)
endif()

# Tests are many and short, so compiling them takes longer than running them.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
# These loop over the op table's large samples.
set_source_files_properties(support/array.cpp support/expect.cpp support/plain_indexing.cpp
                            support/plain_subscript.cpp support/plain_einsum.cpp
                            PROPERTIES COMPILE_OPTIONS -O2)
add_library(test_support STATIC ${support_sources})
tapegrad_configure(test_support)
# Tests drop the results of calls that are to throw.
target_compile_options(test_support INTERFACE -Wno-unused-result)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC tapegrad::tapegrad GTest::gtest TBB::tbb Eigen3::Eigen)

# Stands in for a test that cannot run in this build, so that CTest lists it as skipped.
function(tapegrad_skip_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
endfunction()

if(EXISTS /proc/cpuinfo)
  file(STRINGS /proc/cpuinfo cpu_flags REGEX "^(flags|Features)" LIMIT_COUNT 1)
endif()

# Runs some of a folder's tests again on each instruction set that the best one may hide. Only x86
# has several.
function(tapegrad_test_lower_isas folder filter)
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64")
    return()
  endif()
  foreach(isa avx2 sse4 baseline)
    if(cpu_flags AND NOT "${cpu_flags} baseline" MATCHES " ${isa}")
      tapegrad_skip_test(${folder}_${isa} "this CPU lacks ${isa}")
    else()
      add_test(NAME ${folder}_${isa}
               COMMAND ${folder}_tests --gtest_brief=1 --gtest_filter=${filter})
    endif()
    set_tests_properties(${folder}_${isa} PROPERTIES ENVIRONMENT TAPEGRAD_ISA=${isa} LABELS isa)
  endforeach()
endfunction()

function(tapegrad_test_program folder)
  add_executable(${folder}_tests ${ARGN})
  tapegrad_configure(${folder}_tests)
  tapegrad_unity_build(${folder}_tests)
  target_link_libraries(${folder}_tests PRIVATE test_support)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
endfunction()

# Each folder with *_test.cpp files is one program, <folder>_tests, made of all its sources.
file(GLOB test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders distributed examples)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  tapegrad_test_program(${folder} ${sources})
  include(${folder}/extra.cmake OPTIONAL)
endforeach()
add_subdirectory(ops)

find_program(TAPEGRAD_GCC g++)
find_program(TAPEGRAD_CLANG clang++)
foreach(compiler GCC CLANG)
  string(TOLOWER misuse_${compiler} name)
  if(TAPEGRAD_${compiler})
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -DCOMPILER=${TAPEGRAD_${compiler}}
                                  -P ${CMAKE_CURRENT_SOURCE_DIR}/misuse/check.cmake)
  else()
    tapegrad_skip_test(${name} "needs that compiler")
  endif()
endforeach()

# Open MPI on loopback and shared memory only, as any user, with more ranks than cores.
set(mpi_on_this_machine OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_plm=isolated
    OMPI_MCA_oob_tcp_if_include=127.0.0.1/8 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    OMPI_MCA_btl_vader_single_copy_mechanism=none
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
if(TAPEGRAD_WITH_MPI)
  add_subdirectory(distributed)
else()
  tapegrad_skip_test(distributed "needs TAPEGRAD_WITH_MPI")
endif()
if(TAPEGRAD_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()

if(TAPEGRAD_SANITIZE)
  tapegrad_skip_test(docs "runs in builds without sanitizers")
else()
  add_subdirectory(docs)
endif()

if(NOT TAPEGRAD_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  set(check ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER} CXXFLAGS=${CMAKE_CXX_FLAGS}
            CMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE} ${mpi_on_this_machine}
            ${CMAKE_CURRENT_SOURCE_DIR}/package/check)
  if(TAPEGRAD_INSTALL)
    add_test(NAME package_installed COMMAND ${check} installed ${PROJECT_BINARY_DIR})
    add_test(NAME package_emulated COMMAND ${check} emulated ${PROJECT_BINARY_DIR})
    set_tests_properties(package_emulated PROPERTIES SKIP_RETURN_CODE 77)
  else()
    tapegrad_skip_test(package_installed "needs TAPEGRAD_INSTALL")
  endif()
  if(EXISTS ${PROJECT_SOURCE_DIR}/.git)
    add_test(NAME package_fetched COMMAND ${check} fetched --compile-only)
  else()
    tapegrad_skip_test(package_fetched "needs a git checkout")
  endif()
else()
  tapegrad_skip_test(package "runs in native builds without sanitizers")
endif()
