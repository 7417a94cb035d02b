# The rows serve two programs: the tests, and op_rows, which hands them to Python.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cpp)
list(REMOVE_ITEM sources ${tests} ${CMAKE_CURRENT_SOURCE_DIR}/table/export.cpp)

# These loop over many elements.
set_source_files_properties(table/op_table.cpp table/operands.cpp table/extreme_draws.cpp
                            table/truth.cpp table/extremes_test.cpp maths/accuracy_test.cpp
                            PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(table/coverage_test.cpp table/extremes_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TAPEGRAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_library(op_table OBJECT ${sources})
tapegrad_configure(op_table)
tapegrad_unity_build(op_table)
# g++ 13 and later take the reference to a new row for one to the temporaries that describe it.
target_compile_options(op_table PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-reference>)
target_link_libraries(op_table PUBLIC test_support)

tapegrad_test_program(ops ${tests})
target_link_libraries(ops_tests PRIVATE op_table)
# By far the longest test, so it starts first, in two halves.
add_test(NAME ops_second_half COMMAND ops_tests --gtest_brief=1)
set_tests_properties(ops PROPERTIES COST 100 ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=0")
set_tests_properties(ops_second_half PROPERTIES COST 100
                     ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=1")

add_executable(op_rows table/export.cpp)
tapegrad_configure(op_rows)
target_link_libraries(op_rows PRIVATE op_table nlohmann_json::nlohmann_json)

# The values and gradients of the families that have kernels for each instruction set.
set(vector_tests "*Accuracy*:Extremes.*:RandomGraphs.*:")
foreach(family maths reductions softmax linalg convolution normalization attention graphs)
  string(APPEND vector_tests "*Reference*/${family}_*:*TheSame*/${family}_*:"
                             "ExtremeOperands.*/${family}_*:")
endforeach()
tapegrad_test_lower_isas(ops ${vector_tests})
