target_link_libraries(threads_tests PRIVATE hwy::hwy)

if(CMAKE_CROSSCOMPILING_EMULATOR)
  set_tests_properties(threads PROPERTIES ENVIRONMENT
                       GTEST_FILTER=-*Fork.ChildrenMayStartThreads*:*Fork.MayComeDuringTheFirst*)
  tapegrad_skip_test(threads_in_children "qemu aborts if the child of a threaded process starts one")
endif()
