tapegrad_test_lower_isas(tensor Random.*:HalfCasts.*:Copies.*)
