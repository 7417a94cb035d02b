file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
set(extract ${CMAKE_CURRENT_SOURCE_DIR}/extract_snippets.cmake)
add_custom_command(
  OUTPUT snippets.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=snippets.cpp -P ${extract}
  DEPENDS ${extract} ${PROJECT_SOURCE_DIR}/README.md ${pages}
  VERBATIM)

add_library(doc_snippets OBJECT EXCLUDE_FROM_ALL snippets.cpp)
tapegrad_configure(doc_snippets)
# A snippet may show a value without using it, and its `main` is not the global one here.
target_compile_options(doc_snippets PRIVATE -Wno-unused -Wno-unused-parameter -Wno-return-type)
target_include_directories(doc_snippets PRIVATE ${PROJECT_SOURCE_DIR}/distributed/include)
target_link_libraries(doc_snippets PRIVATE tapegrad::tapegrad Eigen3::Eigen)
add_test(NAME docs COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target doc_snippets)
