foreach(isa sse4 baseline)
  add_test(NAME large_${isa} COMMAND properties_tests --gtest_brief=1 --gtest_filter=LargeOperands.*)
  set_tests_properties(large_${isa} PROPERTIES ENVIRONMENT TAPEGRAD_ISA=${isa} LABELS isa)
endforeach()
