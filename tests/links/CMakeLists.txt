# What tests/support/mpirun.h needs. The tests pass options that only Open MPI's launcher has.
add_library(dpdemo_mpirun INTERFACE)
set(module "")
if(TARGET dpdemo_mpi AND MPIEXEC_EXECUTABLE)
  execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(version MATCHES "open-mpi")
    set(module $<TARGET_FILE:dpdemo_mpi>)
  endif()
endif()
target_compile_definitions(dpdemo_mpirun INTERFACE DPDEMO_MPI_MODULE="${module}" DPDEMO_MPIRUN="${MPIEXEC_EXECUTABLE}")

# An object library, as the linker would drop tests that nothing refers to from a static one.
add_library(dpdemo_link_suite OBJECT suite.cpp)
dpdemo_configure(dpdemo_link_suite)
target_compile_options(dpdemo_link_suite PRIVATE -O0)
target_link_libraries(dpdemo_link_suite PUBLIC dpdemo_links dpdemo_mpirun GTest::gmock)

dpdemo_test(links SOURCES link_test.cpp USES dpdemo_cpu dpdemo_link_suite)
