target_link_libraries(arrays_tests PRIVATE nlohmann_json::nlohmann_json)

foreach(isa avx2 sse4 baseline)
  add_test(NAME random_${isa} COMMAND arrays_tests --gtest_brief=1 --gtest_filter=Random.*)
  set_tests_properties(random_${isa} PROPERTIES ENVIRONMENT TAPEGRAD_ISA=${isa} LABELS isa)
endforeach()
