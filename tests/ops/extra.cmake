set_source_files_properties(ops/coverage_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TAPEGRAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# These loop over the large samples.
set_source_files_properties(ops/op_table.cpp ops/operands.cpp support/array.cpp support/expect.cpp
                            support/plain_indexing.cpp support/plain_subscript.cpp
                            PROPERTIES COMPILE_OPTIONS -O2)

# The values and gradients of the families that have a kernel for each instruction set.
set(vector_tests "")
foreach(family vectorised reductions softmax products convolution normalization attention)
  string(APPEND vector_tests "*Reference*/${family}_*:*TheSame*/${family}_*:")
endforeach()
tapegrad_test_lower_isas(ops ${vector_tests})
