# Compiles calls.cpp with COMPILER, and compares the diagnostics with that file's comments.
cmake_minimum_required(VERSION 3.20)

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR}/../.. ABSOLUTE)
set(source ${CMAKE_CURRENT_LIST_DIR}/calls.cpp)
file(GLOB includes ${root}/include ${root}/*/include)
list(TRANSFORM includes PREPEND -I)
execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${COMPILER} -std=c++20 -fsyntax-only -Wall
                        -Wextra -Wpedantic -DWITH_MISTAKES ${includes} ${source}
                ERROR_VARIABLE output)

# Splits text into a list. CMake's lists give semicolons and brackets a meaning.
function(split text separator replacement list)
  string(REGEX REPLACE "[][;]" "_" text "${text}")
  string(REGEX REPLACE "${separator}" "${replacement}" text "${text}")
  set(${list} "${text}" PARENT_SCOPE)
endfunction()

# The compiler quotes the source, where the comment itself must not count as advice.
string(REGEX REPLACE "// (warning|error): [^\n]*" "" output "${output}")
split("${output}" "[^\n]*/([^/\n]+:[0-9]+):[0-9]+: (warning|error): " ";\\1 \\2 " diagnostics)
list(POP_FRONT diagnostics)
file(READ ${source} text)
split("${text}" "\n" ";" lines)

set(number 0)
foreach(line IN LISTS lines)
  math(EXPR number "${number} + 1")
  if(line MATCHES "// (warning|error): (.*)")
    set(advice "${CMAKE_MATCH_2}")
    set(heading "^calls.cpp:${number} ${CMAKE_MATCH_1} ")
    set(own "${diagnostics}")
    list(FILTER own INCLUDE REGEX "${heading}")
    list(FILTER diagnostics EXCLUDE REGEX "${heading}")
    string(FIND "${own}" "${advice}" place)
    if(place EQUAL -1)
      message(SEND_ERROR "Line ${number} does not get the advice '${advice}': ${own}")
    endif()
  endif()
endforeach()
if(NOT diagnostics STREQUAL "")
  message(SEND_ERROR "Unexpected: ${diagnostics}")
endif()
