# A project of its own, which scripts/fuzz builds with clang: every line that the parsers run is compiled
# again, with sanitizers and libFuzzer's counters.
cmake_minimum_required(VERSION 3.22)
project(dpdemo_fuzz LANGUAGES CXX)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(sanitizers address,undefined)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,${sanitizers} -fno-sanitize-recover=all
                    -fno-sanitize=vptr -D_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=fuzzer,${sanitizers})

include(${PROJECT_SOURCE_DIR}/cmake/Targets.cmake)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
foreach(folder src/core src/data src/graph models)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
endforeach()

add_executable(fuzz fuzz.cpp ${PROJECT_SOURCE_DIR}/src/parallel/schedule.cpp)
dpdemo_configure(fuzz)
target_link_libraries(fuzz PRIVATE dpdemo_data dpdemo_models)
