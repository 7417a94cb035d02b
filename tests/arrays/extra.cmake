target_link_libraries(arrays_tests PRIVATE nlohmann_json::nlohmann_json)

tapegrad_test_lower_isas(arrays Random.*)
