file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(example_support STATIC ${support_sources})
tapegrad_configure(example_support)
target_include_directories(example_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(example_support PUBLIC tapegrad::tapegrad)
target_compile_definitions(example_support PRIVATE TAPEGRAD_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")

# Each source file here is one program, named after it.
add_custom_target(examples)
file(GLOB example_sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS example_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  tapegrad_configure(${name})
  target_link_libraries(${name} PRIVATE example_support)
  add_dependencies(examples ${name})
endforeach()

target_link_libraries(newton PRIVATE Eigen3::Eigen)

if(TAPEGRAD_WITH_MPI)
  target_compile_definitions(fashion_mnist PRIVATE TAPEGRAD_WITH_MPI)
  target_link_libraries(fashion_mnist PRIVATE tapegrad::distributed)
endif()
