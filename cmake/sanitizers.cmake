# Applies TAPEGRAD_SANITIZE to everything built here, and to the link of whatever uses the library.
if(NOT TAPEGRAD_SANITIZE)
  return()
endif()

add_compile_options(-fsanitize=${TAPEGRAD_SANITIZE} -fno-sanitize-recover=all
                    -fno-omit-frame-pointer -g1)
# The library's assertions are on, whatever the build type.
add_compile_options(-UNDEBUG)
# Instrumented kernels are slow to compile, so x86 gets only AVX2 and the scalar fallback.
add_compile_definitions(TAPEGRAD_X86_TARGETS=HWY_AVX2)
target_link_options(tapegrad PUBLIC -fsanitize=${TAPEGRAD_SANITIZE})
