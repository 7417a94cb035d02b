target_compile_definitions(nn_tests PRIVATE FIXTURES="${CMAKE_CURRENT_LIST_DIR}")
