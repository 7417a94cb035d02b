find_package(GTest REQUIRED)

# Tests are many and short, so compiling them takes longer than running them.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
tapegrad_configure(test_support)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC tapegrad::tapegrad GTest::gtest TBB::tbb Eigen3::Eigen)

# Each folder with *_test.cpp files is one program, <folder>_tests, made of all its sources.
file(GLOB test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  tapegrad_configure(${folder}_tests)
  target_link_libraries(${folder}_tests PRIVATE test_support)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
  include(${folder}/extra.cmake OPTIONAL)
endforeach()
