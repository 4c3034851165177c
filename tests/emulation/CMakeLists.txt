if(NOT DPDEMO_HAVE_CUDA)
  return()
endif()

# The device files are built in, so that a copied program needs nothing beside it.
set(device_files "#pragma once\n")
foreach(card gtx1660 t4 rtx3090 h100)
  file(READ devices/${card}.json json)
  string(STRIP "${json}" json)
  string(APPEND device_files "constexpr const char* ${card}_json = R\"(${json})\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS devices/${card}.json)
endforeach()
file(CONFIGURE OUTPUT device_files.h CONTENT "${device_files}" @ONLY)

dpdemo_library(emulation
  SOURCES
    cublaslt/descriptor_api.cpp cublaslt/matmul_api.cpp
    cudnn/convolution.cpp cudnn/descriptor_api.cpp cudnn/execution.cpp cudnn/handle_api.cpp
    kernels/fiber.cpp kernels/grid.cpp kernels/launch.cpp
    machine/call.cpp machine/cards.cpp machine/machine.cpp machine/memory.cpp machine/scheduler.cpp
    machine/settings.cpp machine/strided.cpp
    nccl/communicator_api.cpp nccl/meeting.cpp nccl/operation.cpp nccl/operation_api.cpp
    nvml/nvml_api.cpp
    runtime/device_api.cpp runtime/error_api.cpp runtime/event_api.cpp runtime/graph_api.cpp
    runtime/memory_api.cpp runtime/stream.cpp runtime/stream_api.cpp
  USES nvidia::headers nvidia::cudnn
  PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(dpdemo_emulation PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(dpdemo_emulation PRIVATE -O2 -fopenmp-simd)
# Hidden symbols serve only the program or module that they are linked into: the real cuDNN never sees them.
set_target_properties(dpdemo_emulation PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_options(dpdemo_emulation INTERFACE
  # All of it, and ahead of any real library. Nothing refers to the symbols that are looked up by name.
  "LINKER:--whole-archive,$<TARGET_FILE:dpdemo_emulation>,--no-whole-archive"
  "LINKER:--export-dynamic-symbol=dpdemo_emulated,--export-dynamic-symbol=nvml*"
  # Its background thread and fault handler outlive a dlclose.
  "LINKER:-z,nodelete")

# dpdemo_emulate_kernels(TARGET FILE.cu...) adds CUDA sources to a target, compiled as C++ for the emulation.
# Each goes through a generated wrapper, because CMake gives a file one language and nvcc builds it too.
function(dpdemo_emulate_kernels target)
  foreach(source IN LISTS ARGN)
    get_filename_component(path ${source} ABSOLUTE)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${target}_kernels/${name}.cpp)
    file(CONFIGURE OUTPUT ${wrapper} @ONLY CONTENT
         "#include \"tests/emulation/kernels/shim.h\"\n#include \"${path}\"  // NOLINT(bugprone-suspicious-include)\n")
    target_sources(${target} PRIVATE ${wrapper})
    # Kernels read arrays through vector types, and have pragmas for nvcc.
    set_source_files_properties(${wrapper} TARGET_DIRECTORY ${target} PROPERTIES
                                COMPILE_OPTIONS "-O2;-fno-strict-aliasing;-Wno-unknown-pragmas")
  endforeach()
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE nvidia::headers)
endfunction()

add_subdirectory(tests)
