tapegrad_test_lower_isas(properties LargeOperands.*)
