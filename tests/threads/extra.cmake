target_link_libraries(threads_tests PRIVATE hwy::hwy)
