find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own CMake package asks for OpenCL's development files, which we do not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

dpdemo_library(cpu
  USES dpdemo_runtime
  PRIVATE dpdemo_kernel_arithmetic OpenMP::OpenMP_CXX Threads::Threads ${DNNL_LIBRARY})
target_include_directories(dpdemo_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

# Only the loops are built for AVX2, so that an older processor gets as far as the message that says so.
set(loop_options -ffp-contract=fast -fno-math-errno -Wno-psabi)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND loop_options -mavx2 -mfma -mf16c)
endif()
file(GLOB loops CONFIGURE_DEPENDS loops/*.cpp)
set_source_files_properties(${loops} PROPERTIES COMPILE_OPTIONS "${loop_options}")
