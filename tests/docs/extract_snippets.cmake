# cmake -DROOT=… -DWITH_MPI=… -DOUTPUT=… -P extract_snippets.cmake
# Writes a test for every ```cpp block of README.md and docs/ into one source. A block is either a
# program that ends with its `main`, or the body of one. Errors point at the Markdown file.
# A line `STATEMENT;  // throws tg::TYPE: WORDS` must throw that type, and say those words.
cmake_minimum_required(VERSION 3.21)

file(GLOB_RECURSE pages ${ROOT}/docs/*.md)
set(includes "#include <tapegrad/tapegrad.h>\n#include <iostream>\n")
string(APPEND includes "#include \"tests/docs/run_snippet.h\"\n")
set(snippets "")

foreach(page ${ROOT}/README.md ${pages})
  file(READ ${page} rest)
  file(RELATIVE_PATH suite ${ROOT} ${page})
  string(MAKE_C_IDENTIFIER ${suite} suite)
  set(line 1)
  while(TRUE)
    string(FIND "${rest}" "```cpp\n" start)
    if(start EQUAL -1)
      break()
    endif()
    math(EXPR start "${start} + 7")
    string(SUBSTRING "${rest}" 0 ${start} passed)
    string(SUBSTRING "${rest}" ${start} -1 rest)
    string(REGEX REPLACE "[^\n]" "" newlines "${passed}")
    string(LENGTH "${newlines}" lines_passed)
    math(EXPR line "${line} + ${lines_passed}")

    string(FIND "${rest}" "```" length)
    string(SUBSTRING "${rest}" 0 ${length} code)
    string(REGEX MATCHALL "#include <[^>]+>" own_includes "${code}")
    list(JOIN own_includes "\n" own_includes)
    set(place "#line ${line} \"${page}\"\n")
    string(APPEND includes "${place}${own_includes}\n")
    string(REGEX REPLACE "#include <[^>]+>" "" code "${code}")
    string(REGEX REPLACE "([^\n]*); +// throws (tg::[A-Za-z]+):? *([^\n]*)"
           "EXPECT_TRUE(::test::throws<\\2>([&] { \\1; }, {R\"words(\\3)words\"}));" code "${code}")
    if(code MATCHES "// throws")
      message(FATAL_ERROR "${page}:${line}: write `STATEMENT;  // throws tg::TYPE: WORDS`")
    endif()

    if(NOT code MATCHES "int main\\(")
      set(code "namespace tg = tapegrad; int main() { ${code} }")
    endif()
    # Only the global `main` may leave out its `return`. An inline one is linked only if it is run.
    string(REGEX REPLACE "}[^}]*$" "return 0; }" code "${code}")
    string(REPLACE "int main(" "inline int main(" code "${code}")

    set(name ${suite}_${line})
    if(code MATCHES "distributed::" AND NOT WITH_MPI)
      set(run "GTEST_SKIP() << \"needs TAPEGRAD_WITH_MPI\"")
    else()
      set(run "test::run_snippet(${name}::main)")
    endif()
    string(APPEND snippets "namespace ${name} {\n${place}${code}}\n"
                           "${place}TEST(${suite}, line_${line}) { ${run}; }\n")
  endwhile()
endforeach()

if(snippets STREQUAL "")
  message(FATAL_ERROR "Found no C++ blocks under ${ROOT}")
endif()
file(WRITE ${OUTPUT} "${includes}${snippets}")
