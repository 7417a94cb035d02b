file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tapegrad_distributed ${sources})
add_library(tapegrad::distributed ALIAS tapegrad_distributed)
tapegrad_configure(tapegrad_distributed)
tapegrad_version(tapegrad_distributed)
set_target_properties(tapegrad_distributed PROPERTIES
                      EXPORT_NAME distributed POSITION_INDEPENDENT_CODE ON
                      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
target_include_directories(tapegrad_distributed PRIVATE ${PROJECT_SOURCE_DIR}
                           PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tapegrad_distributed PUBLIC tapegrad::tapegrad PRIVATE MPI::MPI_CXX)
