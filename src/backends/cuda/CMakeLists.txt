# The host code is compiled once. The module links it to NVIDIA's libraries, and the tests to an emulation.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(dpdemo_cuda_host OBJECT ${sources})
dpdemo_configure(dpdemo_cuda_host)
set_target_properties(dpdemo_cuda_host PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
target_link_libraries(dpdemo_cuda_host PUBLIC dpdemo_graph nvidia::headers Threads::Threads ${CMAKE_DL_LIBS})

# dpdemo loads this at run time, so it starts on machines that have none of NVIDIA's libraries.
add_library(dpdemo_cuda MODULE)
target_link_libraries(dpdemo_cuda PRIVATE dpdemo_cuda_host dpdemo_kernels
                      nvidia::cudart nvidia::cudnn nvidia::cublaslt nvidia::nccl)
target_link_options(dpdemo_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(dpdemo_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINKER_LANGUAGE CXX)
