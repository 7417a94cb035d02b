# A user's project. It fetches tapegrad from TAPEGRAD_URL if that is set, and else finds it.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(TAPEGRAD_URL)
  include(FetchContent)
  FetchContent_Declare(tapegrad GIT_REPOSITORY ${TAPEGRAD_URL} GIT_TAG ${TAPEGRAD_COMMIT})
  FetchContent_MakeAvailable(tapegrad)
else()
  find_package(tapegrad 0.1 REQUIRED)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE tapegrad::tapegrad)

if(WITH_MPI)
  add_executable(ranks ranks.cpp)
  target_link_libraries(ranks PRIVATE tapegrad::distributed)
endif()
