add_executable(examples_tests examples_test.cpp)
tapegrad_configure(examples_tests)
target_link_libraries(examples_tests PRIVATE test_support)
target_compile_definitions(examples_tests PRIVATE EXAMPLES="$<TARGET_FILE_DIR:gcn>"
                                                  EMULATOR="${CMAKE_CROSSCOMPILING_EMULATOR}")
add_dependencies(examples_tests examples)

set(suites EveryExample SmallExamples FashionMnist Gcn CharGpt Word2vec)
if(TAPEGRAD_WITH_MPI)
  target_compile_definitions(examples_tests PRIVATE
                             LAUNCH="${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG}")
endif()
foreach(suite IN LISTS suites)
  add_test(NAME examples_${suite} COMMAND examples_tests --gtest_brief=1 --gtest_filter=${suite}.*)
  set_tests_properties(examples_${suite} PROPERTIES
                       ENVIRONMENT "TAPEGRAD_NUM_THREADS=1;${mpi_on_this_machine}" TIMEOUT 600)
endforeach()
