# Clang with libc++ on a system whose C++ libraries were built for libstdc++. Those that have
# standard types in their interfaces are taken from libcxx/, which compiles them anew.
find_program(CMAKE_CXX_COMPILER NAMES clang++-16 clang++ REQUIRED)
set(CMAKE_CXX_FLAGS_INIT -stdlib=libc++)
set(spdlog_DIR ${CMAKE_CURRENT_LIST_DIR}/libcxx)
set(GTest_DIR ${CMAKE_CURRENT_LIST_DIR}/libcxx)
