find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own CMake package asks for OpenCL's development files, which we do not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

set(loops
    loops/batch_norm.cpp
    loops/broadcast.cpp
    loops/direct.cpp
    loops/elements.cpp
    loops/images.cpp
    loops/int8_conv.cpp
    loops/int8_elements.cpp
    loops/int8_product.cpp
    loops/loss.cpp
    loops/panels.cpp
    loops/patch_gradient.cpp
    loops/pooling.cpp
    loops/update.cpp
    loops/winograd_tiles.cpp)

dpdemo_library(cpu
  SOURCES convolution.cpp cpu_device.cpp direct.cpp
          matmul.cpp onednn.cpp operators.cpp pages.cpp process.cpp
          scratch.cpp streams.cpp team.cpp winograd.cpp winograd_phases.cpp ${loops}
  USES dpdemo_runtime
  PRIVATE dpdemo_kernel_arithmetic OpenMP::OpenMP_CXX Threads::Threads ${DNNL_LIBRARY})
target_include_directories(dpdemo_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

# Only the loops are built for AVX2, so that an older processor gets as far as the message that says so.
set(loop_options -ffp-contract=fast -fno-math-errno -Wno-psabi)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND loop_options -mavx2 -mfma -mf16c)
endif()
set_source_files_properties(${loops} PROPERTIES COMPILE_OPTIONS "${loop_options}")
