# Builds the package `tapegrad` in package/ of this build folder: the extension, the Python files
# and the extension's stubs.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_dir)
  message(FATAL_ERROR "The Python module needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_dir} NO_DEFAULT_PATH)

set(package ${CMAKE_CURRENT_BINARY_DIR}/package/tapegrad)
set(stubs ${package}/_core.pyi ${package}/_training.pyi)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(tapegrad_core NB_SUPPRESS_WARNINGS ${sources})
tapegrad_configure(tapegrad_core)
tapegrad_unity_build(tapegrad_core)
set_target_properties(tapegrad_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(tapegrad_core PRIVATE TAPEGRAD_PYTHON_VERSION="${PROJECT_VERSION}")
target_include_directories(tapegrad_core PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tapegrad_core PRIVATE tapegrad::tapegrad)
# The engine's symbols stay private, so that another copy of it in the process cannot replace them.
target_link_options(tapegrad_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

file(GLOB_RECURSE python_files CONFIGURE_DEPENDS tapegrad/*.py tapegrad/py.typed)
add_custom_command(
  OUTPUT ${stubs}
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/tapegrad ${package}
  COMMAND ${Python_EXECUTABLE} -B -m nanobind.stubgen -q -P -i ${package}/.. -O ${package}
          -m tapegrad._core -m tapegrad._training -p ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt
  DEPENDS tapegrad_core stub_patterns.txt ${python_files}
  COMMENT "Writing the Python package and its stubs")
add_custom_target(tapegrad_python ALL DEPENDS ${stubs})

if(SKBUILD)
  install(TARGETS tapegrad_core LIBRARY DESTINATION tapegrad COMPONENT python)
  install(FILES ${stubs} DESTINATION tapegrad COMPONENT python)
endif()
