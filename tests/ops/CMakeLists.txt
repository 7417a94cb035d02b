set_source_files_properties(ops/table/coverage_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TAPEGRAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# These loop over the large samples.
set_source_files_properties(ops/table/op_table.cpp ops/table/operands.cpp
                            ops/maths/accuracy_test.cpp support/array.cpp support/expect.cpp
                            support/plain_indexing.cpp support/plain_subscript.cpp
                            PROPERTIES COMPILE_OPTIONS -O2)

# The values and gradients of the families that have a kernel for each instruction set.
set(vector_tests "*Accuracy*:Extremes.*:")
foreach(family vectorised reductions softmax products convolution normalization attention)
  string(APPEND vector_tests "*Reference*/${family}_*:*TheSame*/${family}_*:")
endforeach()
tapegrad_test_lower_isas(ops ${vector_tests})
