target_compile_definitions(nn_tests PRIVATE FIXTURES="${CMAKE_CURRENT_LIST_DIR}")
tapegrad_test_lower_isas(nn MasterWeights.*)
