file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
set(extract ${CMAKE_CURRENT_SOURCE_DIR}/extract_snippets.cmake)
add_custom_command(
  OUTPUT snippets.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DWITH_MPI=${TAPEGRAD_WITH_MPI}
          -DOUTPUT=snippets.cpp -P ${extract}
  DEPENDS ${extract} ${PROJECT_SOURCE_DIR}/README.md ${pages}
  VERBATIM)

add_executable(docs_tests snippets.cpp)
tapegrad_configure(docs_tests)
# A snippet may show a value without using it.
target_compile_options(docs_tests PRIVATE -Wno-unused -Wno-unused-parameter -Werror=return-type)
target_include_directories(docs_tests PRIVATE ${PROJECT_SOURCE_DIR}/distributed/include)
target_link_libraries(docs_tests PRIVATE test_support $<TARGET_NAME_IF_EXISTS:tapegrad_distributed>)
add_test(NAME docs COMMAND docs_tests)
set_tests_properties(docs PROPERTIES ENVIRONMENT "${mpi_on_this_machine}" TIMEOUT 300)
