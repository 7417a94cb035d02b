# A project of its own. With tapegrad installed under PREFIX:
#   cmake -S . -B out -DCMAKE_PREFIX_PATH=PREFIX && cmake --build out && out/custom_op
cmake_minimum_required(VERSION 3.21)
project(custom_op LANGUAGES CXX)

find_package(tapegrad 0.1 REQUIRED)

add_executable(custom_op custom_op.cpp)
target_link_libraries(custom_op PRIVATE tapegrad::tapegrad)
