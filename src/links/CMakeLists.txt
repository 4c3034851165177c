file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "mpi_module.cpp$")
dpdemo_library(links
  SOURCES ${sources}
  USES dpdemo_runtime dpdemo_executor
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(host_link.cpp PROPERTIES COMPILE_OPTIONS -O3) # to vectorise the ring's sum

# dpdemo loads this under mpirun or srun, so it starts on machines that have no MPI.
option(DPDEMO_MPI "Build the MPI module when MPI is found" ON)
if(DPDEMO_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(DPDEMO_MPI AND MPI_CXX_FOUND)
  add_library(dpdemo_mpi MODULE mpi_module.cpp)
  dpdemo_configure(dpdemo_mpi)
  target_link_libraries(dpdemo_mpi PRIVATE dpdemo_core MPI::MPI_CXX)
  target_link_options(dpdemo_mpi PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  set_target_properties(dpdemo_mpi PROPERTIES CXX_VISIBILITY_PRESET hidden
                                              LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(dpdemo_links dpdemo_mpi)
else()
  message(STATUS "Building without MPI, so a run cannot span machines")
endif()
