add_executable(distributed_tests main.cpp world_test.cpp)
target_link_libraries(distributed_tests PRIVATE tapegrad::distributed test_support MPI::MPI_CXX)
add_executable(resumable_training resumable_training.cpp)
target_link_libraries(resumable_training PRIVATE tapegrad::distributed)
add_executable(global_world global_world.cpp)
target_link_libraries(global_world PRIVATE tapegrad::distributed)
tapegrad_configure(global_world)
tapegrad_configure(distributed_tests)
tapegrad_configure(resumable_training)

function(add_mpi_test name ranks)
  add_test(NAME distributed_${name} COMMAND ${ARGN})
  set_tests_properties(distributed_${name} PROPERTIES
                       ENVIRONMENT "${mpi_on_this_machine}" PROCESSORS ${ranks} TIMEOUT 300)
endfunction()

set(launch ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
set(tests $<TARGET_FILE:distributed_tests> --gtest_brief=1)
add_mpi_test(alone 1 ${tests} 1)
add_mpi_test(2_ranks 2 ${launch} 2 ${tests} 2)
add_mpi_test(3_ranks_in_a_host 3 ${launch} 3 ${tests} 3 host)
add_mpi_test(global_world 2 ${launch} 2 $<TARGET_FILE:global_world>)
add_mpi_test(resume 2 ${CMAKE_CURRENT_SOURCE_DIR}/check_resume
             ${launch} 2 $<TARGET_FILE:resumable_training>)
