# Finds nvcc and NVIDIA's libraries in a toolkit, a conda environment or Python wheels.
#
#   DPDEMO_HAVE_CUDA   whether everything was found; the CUDA language is then enabled
#   nvidia::headers    include directories only, for code that brings its own libraries
#   nvidia::cudart, nvidia::cudnn, nvidia::cublaslt, nvidia::nccl
#
# CMAKE_CUDA_COMPILER picks the toolkit, and DPDEMO_NVIDIA_PATH lists more folders to look in.
set(DPDEMO_HAVE_CUDA OFF)
set(DPDEMO_NVIDIA_PATH "" CACHE STRING "Folders with include/ and lib/ of cuDNN, cuBLAS or NCCL")
if(NOT DPDEMO_CUDA)
  message(STATUS "CUDA back end: off (DPDEMO_CUDA=OFF)")
  return()
endif()

# Each wheel unpacks to a folder of its own under site-packages/nvidia.
set(nvidia_wheels "")
find_program(DPDEMO_PYTHON NAMES python3 python)
if(DPDEMO_PYTHON)
  execute_process(COMMAND ${DPDEMO_PYTHON} -c "import sys; print(';'.join(filter(None, sys.path)))"
                  OUTPUT_VARIABLE python_path OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  foreach(folder IN LISTS python_path)
    file(GLOB wheels LIST_DIRECTORIES true "${folder}/nvidia/*")
    list(APPEND nvidia_wheels ${wheels})
  endforeach()
endif()

if(CMAKE_CUDA_COMPILER)
  find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} NO_CACHE)
else()
  find_program(nvcc NAMES $ENV{CUDACXX} nvcc NO_CACHE PATH_SUFFIXES bin
               HINTS ${DPDEMO_NVIDIA_PATH} ENV CUDA_HOME ENV CUDA_PATH
               PATHS ENV CONDA_PREFIX /usr/local/cuda /opt/cuda ${nvidia_wheels})
endif()
if(NOT nvcc)
  message(STATUS "CUDA back end: not built, as nvcc (CUDA Toolkit 12 or 13) is missing")
  return()
endif()
execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_says ERROR_QUIET)
string(REGEX MATCH "release (([0-9]+)\\.[0-9]+)" nvcc_release "${nvcc_says}")
set(DPDEMO_CUDA_VERSION ${CMAKE_MATCH_1})
set(cuda_major ${CMAKE_MATCH_2})
if(NOT cuda_major GREATER_EQUAL 12)
  message(STATUS "CUDA back end: not built, as ${nvcc} is older than CUDA 12")
  return()
endif()

file(REAL_PATH ${nvcc} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
file(GLOB toolkit_targets LIST_DIRECTORIES true "${toolkit}/targets/*")
set(nvidia_roots ${DPDEMO_NVIDIA_PATH} ${toolkit} ${toolkit_targets} $ENV{CONDA_PREFIX} ${nvidia_wheels})

# Wheels have only the versioned name of a library. Asking for it also keeps CUDA 12 and 13 apart.
set(nvidia_missing "")
set(nvidia_includes "")
macro(find_nvidia name header library description)
  find_path(NVIDIA_${name}_INCLUDE ${header} HINTS ${nvidia_roots} PATH_SUFFIXES include)
  find_library(NVIDIA_${name}_LIBRARY ${library} HINTS ${nvidia_roots} PATH_SUFFIXES lib64 lib)
  if(NVIDIA_${name}_INCLUDE AND NVIDIA_${name}_LIBRARY)
    list(APPEND nvidia_includes ${NVIDIA_${name}_INCLUDE})
  else()
    list(APPEND nvidia_missing "${description}")
  endif()
endmacro()
find_nvidia(cudart cuda_runtime_api.h libcudart.so.${cuda_major} "the CUDA runtime")
find_nvidia(cublaslt cublasLt.h libcublasLt.so.${cuda_major} "cuBLAS")
find_nvidia(cudnn cudnn_version.h libcudnn.so.9 "cuDNN 9")
find_nvidia(nccl nccl.h libnccl.so.2 "NCCL 2")
find_path(NVIDIA_nvtx_INCLUDE nvtx3/nvToolsExt.h HINTS ${nvidia_roots} PATH_SUFFIXES include)
if(NOT NVIDIA_nvtx_INCLUDE)
  list(APPEND nvidia_missing "the NVTX headers")
endif()
if(NVIDIA_cudnn_INCLUDE)
  file(STRINGS ${NVIDIA_cudnn_INCLUDE}/cudnn_version.h cudnn_minor REGEX "^#define CUDNN_MINOR ")
  string(REGEX MATCH "[0-9]+" cudnn_minor "${cudnn_minor}")
  if(cudnn_minor LESS 8) # the first that plans convolutions with no device
    list(APPEND nvidia_missing "cuDNN 9.8 or newer (found 9.${cudnn_minor})")
  endif()
endif()
if(NVIDIA_nccl_INCLUDE)
  file(STRINGS ${NVIDIA_nccl_INCLUDE}/nccl.h nccl_minor REGEX "^#define NCCL_MINOR ")
  string(REGEX MATCH "[0-9]+" nccl_minor "${nccl_minor}")
  if(nccl_minor LESS 22)
    list(APPEND nvidia_missing "NCCL 2.22 or newer (found 2.${nccl_minor})")
  endif()
endif()
if(nvidia_missing)
  list(JOIN nvidia_missing ", " nvidia_missing)
  message(STATUS "CUDA back end: not built. Missing: ${nvidia_missing}. "
                 "Install that, or name its folder with -DDPDEMO_NVIDIA_PATH=...")
  return()
endif()

# Each architecture adds to the build's time, so the kernels are compiled only for the cards that are present.
# An entry without "-real" comes with PTX, which the driver compiles for any newer card that has no code of its
# own. So where there is no card, or none that this nvcc knows, the oldest architecture serves them all.
option(DPDEMO_ALL_CARDS "Compile the kernels for every generation of cards, as for a package" OFF)
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  # Code for sm_80 also runs on 86 and 89, and our kernels use nothing that those add.
  set(generations 60 70 75 80 90 100 120)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present ERROR_QUIET TIMEOUT 60)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
  string(REPLACE "." "" present "${present}")
  foreach(list generations present)
    list(JOIN known "|" pattern)
    list(FILTER ${list} INCLUDE REGEX "^(${pattern})$")
    list(REMOVE_DUPLICATES ${list})
  endforeach()
  if(DPDEMO_ALL_CARDS)
    set(architectures ${generations})
    list(TRANSFORM architectures APPEND -real REGEX "^(60|70|75|80|100)$")
  elseif(present)
    set(architectures ${present})
  else()
    list(GET generations 0 architectures)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "The GPUs that kernels are compiled for")
endif()
set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "The CUDA compiler")
set(CMAKE_CUDA_RUNTIME_LIBRARY None) # nvidia::cudart is the one runtime
enable_language(CUDA)

add_library(nvidia::headers INTERFACE IMPORTED GLOBAL)
list(APPEND nvidia_includes ${NVIDIA_nvtx_INCLUDE} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
list(REMOVE_DUPLICATES nvidia_includes)
target_include_directories(nvidia::headers SYSTEM INTERFACE ${nvidia_includes})
foreach(name cudart cublaslt cudnn nccl)
  add_library(nvidia::${name} SHARED IMPORTED GLOBAL)
  set_target_properties(nvidia::${name} PROPERTIES IMPORTED_LOCATION ${NVIDIA_${name}_LIBRARY})
  target_link_libraries(nvidia::${name} INTERFACE nvidia::headers)
endforeach()

# Conda's NCCL needs conda's C++ runtime. If that is newer than the compiler's, our programs must start with it,
# since a module cannot replace the one that is already loaded. Links keep conda's other libraries out.
cmake_path(GET NVIDIA_nccl_LIBRARY PARENT_PATH nccl_folder)
if(EXISTS ${nccl_folder}/libstdc++.so.6)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
                  OUTPUT_VARIABLE our_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH ${our_runtime} our_runtime)
  file(REAL_PATH ${nccl_folder}/libstdc++.so.6 their_runtime)
  string(REGEX MATCH "[0-9]+$" our_runtime ${our_runtime})
  string(REGEX MATCH "[0-9]+$" their_runtime ${their_runtime})
  if(their_runtime GREATER our_runtime)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/runtime)
    foreach(library libstdc++.so.6 libgcc_s.so.1)
      file(CREATE_LINK ${nccl_folder}/${library} ${PROJECT_BINARY_DIR}/runtime/${library} SYMBOLIC)
    endforeach()
    list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR}/runtime)
    list(APPEND CMAKE_INSTALL_RPATH $ORIGIN/runtime)
    install(DIRECTORY ${PROJECT_BINARY_DIR}/runtime DESTINATION ${DPDEMO_PROGRAM_DIR})
    target_link_options(nvidia::nccl INTERFACE LINKER:--allow-shlib-undefined)
  endif()
endif()

set(DPDEMO_HAVE_CUDA ON)
message(STATUS "CUDA back end: CUDA ${DPDEMO_CUDA_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")
