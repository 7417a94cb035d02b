target_link_libraries(io_tests PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)
