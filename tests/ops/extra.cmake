set_source_files_properties(ops/coverage_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TAPEGRAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# These loop over the large samples.
set_source_files_properties(ops/op_table.cpp ops/operands.cpp support/array.cpp support/expect.cpp
                            support/plain_indexing.cpp support/plain_subscript.cpp
                            PROPERTIES COMPILE_OPTIONS -O2)

foreach(isa avx2 sse4 baseline)
  add_test(NAME ops_${isa} COMMAND ops_tests --gtest_brief=1)
  set_tests_properties(ops_${isa} PROPERTIES ENVIRONMENT TAPEGRAD_ISA=${isa} LABELS isa)
endforeach()
