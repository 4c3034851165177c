cmake_minimum_required(VERSION 3.22)
project(dpdemo VERSION 0.1.0 LANGUAGES CXX)

option(DPDEMO_CUDA "Build the CUDA back end when its libraries are found" ON)
option(DPDEMO_TESTS "Build the tests" ON)
option(DPDEMO_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # the CUDA module links the same static libraries
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A target's files are compiled together, so that the headers are read once. That is three times as fast, and
# asks only that the names which are local to a file differ within a folder.
option(CMAKE_UNITY_BUILD "Compile each target's files together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

include(GNUInstallDirs)
set(DPDEMO_PROGRAM_DIR ${CMAKE_INSTALL_LIBEXECDIR}/dpdemo)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON) # NVIDIA's libraries are often outside the loader's folders

include(cmake/Targets.cmake)
include(cmake/FindNvidia.cmake)
find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE) # keeps fmt::format in fmt/core.h
endif()
find_package(Threads REQUIRED)

add_subdirectory(src/core)
add_subdirectory(kernels)
add_subdirectory(src/graph)
add_subdirectory(models)
add_subdirectory(src/plan)
add_subdirectory(src/parallel)
add_subdirectory(src/estimate)
add_subdirectory(src/runtime)
add_subdirectory(src/links)
add_subdirectory(src/check)
add_subdirectory(src/data)
add_subdirectory(src/backends/cpu)
if(DPDEMO_HAVE_CUDA)
  add_subdirectory(src/backends/cuda)
endif()
add_subdirectory(src/train)
add_subdirectory(src/infer)
add_subdirectory(src/report)
add_subdirectory(src/lab)
add_subdirectory(src/cli)
include(cmake/Install.cmake)

if(DPDEMO_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
