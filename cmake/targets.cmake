# Warnings and code generation for everything built here.
function(tapegrad_configure target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  # Without contraction, a kernel's vector body and its scalar tail round alike.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -ffp-contract=off)
  # On Arm, g++ would remark on each pair of numbers that it passed differently before version 10.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-psabi>)
endfunction()

# Compiles a target's sources as two units, its kernels and the rest, since most of a file's time
# goes to the standard headers. -DCMAKE_UNITY_BUILD=OFF gives quicker rebuilds instead.
function(tapegrad_unity_build target)
  if(DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # g++ would take each source for a header, and warn of its unnamed namespace.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  set(vector_sources)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} marks REGEX "^#include.*(foreach_target|zip_handles|reflections)\\.h")
    if(marks MATCHES foreach_target)
      list(APPEND vector_sources ${source})
    elseif(marks MATCHES reflections)
      # These share many of Eigen's instantiations, which no other source should wait for.
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP eigen)
    elseif(marks)
      # Alone, so that a program without them does not load libzip and its cryptography.
      continue()
    elseif(source MATCHES "/kernels/[^/]*$")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP kernels)
    else()
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP sources)
    endif()
  endforeach()
  tapegrad_join_vector_kernels(${target} ${vector_sources})
endfunction()

# Kernels that include themselves once for each instruction set need a unit that does so too. Each
# unit spends seconds on Highway's headers, but a few units can be compiled side by side.
function(tapegrad_join_vector_kernels target)
  set(sources_in_a_unit 6)
  set(first 0)
  list(LENGTH ARGN count)
  while(first LESS count)
    list(SUBLIST ARGN ${first} ${sources_in_a_unit} sources)
    set_source_files_properties(${sources} PROPERTIES HEADER_FILE_ONLY ON)
    list(JOIN sources "\"\n#include \"" includes)
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/vector_units/${target}_${first}.cpp)
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/vector_unit.cpp.in ${unit} @ONLY)
    target_sources(${target} PRIVATE ${unit})
    math(EXPR first "${first} + ${sources_in_a_unit}")
  endwhile()
endfunction()

# Releases are compatible in source, not in binary, so a shared library's name has the full version.
function(tapegrad_version target)
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION})
endfunction()

# One layer of the library: every source under <name>/src. It sees the public headers of the layers
# declared before it, and may use the libraries listed after LIBRARIES and HEADER_LIBRARIES.
function(tapegrad_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 uses "" "" "LIBRARIES;HEADER_LIBRARIES")
  set(folder ${PROJECT_SOURCE_DIR}/${name})
  target_include_directories(tapegrad PUBLIC $<BUILD_INTERFACE:${folder}/include>)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/src/*.cpp)
  if(TAPEGRAD_SANITIZE MATCHES "thread")
    list(TRANSFORM sources REPLACE "/tensor/src/threads/workers.cpp$" "/tensor/tsan/workers.cpp")
  endif()

  add_library(tapegrad_${name} OBJECT ${sources})
  tapegrad_configure(tapegrad_${name})
  tapegrad_unity_build(tapegrad_${name})
  set_target_properties(tapegrad_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                    VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(tapegrad_${name} PRIVATE -fno-semantic-interposition -fno-math-errno)
  # Otherwise an edit elsewhere moves a short loop, which can change its speed twofold.
  target_compile_options(tapegrad_${name} PRIVATE -falign-functions=64 -falign-loops=32)
  # macOS declares lgamma_r only with this.
  target_compile_definitions(tapegrad_${name} PRIVATE $<$<PLATFORM_ID:Darwin>:_REENTRANT>)
  # A parent project that names no build type still gets fast kernels.
  target_compile_options(tapegrad_${name} PRIVATE "$<$<CONFIG:>:-O3;-DNDEBUG>")
  get_target_property(public_headers tapegrad INTERFACE_INCLUDE_DIRECTORIES)
  target_include_directories(tapegrad_${name} PRIVATE ${PROJECT_SOURCE_DIR} ${public_headers})
  target_link_libraries(tapegrad_${name} PRIVATE ${uses_LIBRARIES} ${uses_HEADER_LIBRARIES})

  target_sources(tapegrad PRIVATE $<TARGET_OBJECTS:tapegrad_${name}>)
  target_link_libraries(tapegrad PRIVATE ${uses_LIBRARIES})
endfunction()
