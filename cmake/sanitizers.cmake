# Applies TAPEGRAD_SANITIZE to everything built here, and to the link of whatever uses the library.
if(NOT TAPEGRAD_SANITIZE)
  return()
endif()

add_compile_options(-fsanitize=${TAPEGRAD_SANITIZE} -fno-sanitize-recover=all
                    -fno-omit-frame-pointer -g1)
target_link_options(tapegrad PUBLIC -fsanitize=${TAPEGRAD_SANITIZE})
