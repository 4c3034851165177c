find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(dpdemo ${sources})
file(RELATIVE_PATH data ${CMAKE_INSTALL_FULL_LIBEXECDIR}/dpdemo ${CMAKE_INSTALL_FULL_DATADIR}/dpdemo)
dpdemo_configure(dpdemo)
target_compile_definitions(dpdemo PRIVATE DPDEMO_VERSION="${PROJECT_VERSION}" DPDEMO_DATA_FROM_PROGRAM="${data}")
target_compile_options(dpdemo PRIVATE -O0) # none of this is in a loop that matters, and it compiles sooner
target_link_libraries(dpdemo PRIVATE dpdemo_lab CLI11::CLI11)
set_target_properties(dpdemo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET dpdemo_cuda)
  add_dependencies(dpdemo dpdemo_cuda)
endif()
