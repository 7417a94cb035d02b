set_source_files_properties(maths/accuracy_test.cpp PROPERTIES COMPILE_OPTIONS -O2)

tapegrad_test_lower_isas(maths *Accuracy*:Extremes.*)
