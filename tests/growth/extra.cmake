find_program(VALGRIND valgrind)
include(CheckIncludeFileCXX)
check_include_file_cxx(valgrind/callgrind.h TAPEGRAD_HAS_CALLGRIND_H)
if(VALGRIND AND TAPEGRAD_HAS_CALLGRIND_H AND NOT TAPEGRAD_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  set(counts ${CMAKE_CURRENT_BINARY_DIR}/instruction_counts)
  add_test(NAME growth_instructions
           COMMAND ${VALGRIND} --quiet --tool=callgrind --callgrind-out-file=${counts}
                   $<TARGET_FILE:growth_tests> --gtest_brief=1 --gtest_filter=Instructions.*)
  set_tests_properties(growth_instructions PROPERTIES
                       ENVIRONMENT "TAPEGRAD_TEST_COUNTS=${counts};TAPEGRAD_NUM_THREADS=1")
else()
  tapegrad_skip_test(growth_instructions "needs valgrind with its headers, and a native build without sanitizers")
endif()
