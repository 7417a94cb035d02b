# One worker program for each library, so that their thread pools, allocators and peak memory stay
# apart, and one that measures the machine. driver/ runs them; scripts/bench is the way in.
set(TAPEGRAD_LIBTORCH "" CACHE PATH "The prefix of the libtorch to compare with")

function(tapegrad_benchmark name)
  add_executable(${name} ${ARGN})
  tapegrad_configure(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
endfunction()

file(GLOB workloads CONFIGURE_DEPENDS tapegrad/*.cpp)
tapegrad_benchmark(bench_tapegrad ${workloads})
target_link_libraries(bench_tapegrad PRIVATE tapegrad::tapegrad)

tapegrad_benchmark(loop_tapegrad compile_time/loop_tapegrad.cpp)
target_link_libraries(loop_tapegrad PRIVATE tapegrad::tapegrad)

# The machine's limits are measured with all that it has; the library itself stays portable.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native TAPEGRAD_HAS_MARCH_NATIVE)
tapegrad_benchmark(bench_machine machine.cpp)
target_compile_options(bench_machine PRIVATE $<$<BOOL:${TAPEGRAD_HAS_MARCH_NATIVE}>:-march=native>)
# Highway 1.0.3 does not compile its dynamic targets for the newest CPUs.
target_compile_definitions(bench_machine PRIVATE HWY_COMPILE_ONLY_STATIC)
target_link_libraries(bench_machine PRIVATE hwy::hwy Threads::Threads)

add_custom_target(benchmarks DEPENDS bench_tapegrad bench_machine)

if(NOT TAPEGRAD_LIBTORCH)
  return()
endif()

tapegrad_benchmark(bench_libtorch libtorch/libtorch.cpp)
tapegrad_benchmark(loop_libtorch EXCLUDE_FROM_ALL compile_time/loop_libtorch.cpp)
foreach(target bench_libtorch loop_libtorch)
  target_include_directories(${target} SYSTEM PRIVATE ${TAPEGRAD_LIBTORCH}/include
                             ${TAPEGRAD_LIBTORCH}/include/torch/csrc/api/include)
  # Searching the prefix first also finds the newer libstdc++ that a conda build needs.
  target_link_directories(${target} PRIVATE ${TAPEGRAD_LIBTORCH}/lib)
  target_link_libraries(${target} PRIVATE torch_cpu c10)
endforeach()
add_dependencies(benchmarks bench_libtorch)
