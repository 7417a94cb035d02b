# Each NAME_fuzzer.cpp is a libFuzzer program. Only the fuzz preset gives it coverage of the library
# to steer by; any sanitized Clang build runs it briefly as a test.
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus)
add_custom_target(fuzzers ALL COMMAND Python3::Interpreter
                  ${CMAKE_CURRENT_SOURCE_DIR}/write_seeds.py ${corpus})

add_library(fuzz_support STATIC ../support/array.cpp ../support/files.cpp
                               ../support/plain_einsum.cpp subscript_model.cpp)
tapegrad_configure(fuzz_support)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_support PUBLIC tapegrad::tapegrad)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzzer.cpp)
list(TRANSFORM sources REPLACE "_fuzzer.cpp" "" OUTPUT_VARIABLE names)
foreach(name IN LISTS names)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
  tapegrad_configure(${name}_fuzzer)
  target_compile_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_support -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
  add_test(NAME fuzz_${name} COMMAND ${name}_fuzzer -seed=1 -runs=500 ${corpus}/${name})
endforeach()
