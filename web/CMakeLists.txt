# dpdemo's planning commands as WebAssembly. scripts/web configures this with Emscripten; the main build never does.
cmake_minimum_required(VERSION 3.22)
project(dpdemo_web LANGUAGES C CXX)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH top)
file(STRINGS ${top}/CMakeLists.txt line REGEX "^project\\(")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${line}")

set(CMAKE_CXX_STANDARD 20)
add_compile_options(-fwasm-exceptions)

# libzip reads a .pt2. HEADERS has the libraries that are headers alone, and SOURCES these two.
file(GLOB zlib ${SOURCES}/zlib/*.c)
list(FILTER zlib EXCLUDE REGEX "/gz[a-z]*\\.c$")
add_library(zlib STATIC ${zlib})
target_compile_options(zlib PRIVATE -O2 -w)
set(ZLIB_INCLUDE_DIR ${SOURCES}/zlib CACHE PATH "")
set(ZLIB_LIBRARY ${PROJECT_BINARY_DIR}/libzlib.a CACHE FILEPATH "")
foreach(part BUILD_SHARED_LIBS BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_DOC LIBZIP_DO_INSTALL ENABLE_COMMONCRYPTO
             ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_WINDOWS_CRYPTO ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD)
  set(${part} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${SOURCES}/libzip libzip EXCLUDE_FROM_ALL)
target_compile_options(zip PRIVATE -Oz -w)
add_dependencies(zip zlib)

include(${top}/cmake/Tables.cmake)
dpdemo_tables(${top}/data)

add_executable(dpdemo absent.cpp)
add_library(settings INTERFACE)
target_include_directories(settings INTERFACE ${top} ${top}/src ${PROJECT_BINARY_DIR})
target_include_directories(settings SYSTEM INTERFACE ${HEADERS} ${HEADERS}/eigen3)
target_compile_definitions(settings INTERFACE DPDEMO_VERSION="${version}" DPDEMO_DATA_FROM_PROGRAM="" FMT_HEADER_ONLY
  FMT_DEPRECATED_HEAVY_CORE)
target_compile_options(settings INTERFACE -include ${PROJECT_SOURCE_DIR}/from_chars.h)
target_link_libraries(settings INTERFACE zip)

# part(FOLDER OPTIMISATION FILE...) compiles those files of a folder together, as the main build does.
function(part folder optimisation)
  list(TRANSFORM ARGN REPLACE "(.+)" "${top}/${folder}/\\1.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  string(MAKE_C_IDENTIFIER ${folder} name)
  add_library(${name} OBJECT ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name} PRIVATE ${optimisation})
  target_link_libraries(${name} PRIVATE settings)
  target_link_libraries(dpdemo PRIVATE ${name})
endfunction()

part(src/core -Os *)
part(src/graph -O2 *)
part(src/plan -O2 *)
part(src/parallel -O2 *)
part(src/estimate -O2 *)
part(models -Os *)
part(src/links -Os world)
part(src/report -Os *)
part(src/data -Os dataset generated preprocessing resize summary)
target_include_directories(src_data PRIVATE ${SOURCES}/zlib)
part(src/train -Os classifier classifier_recipe gan gan_recipe inputs normalization recipe)
part(src/lab -Os cards choosing config config_text estimating exercise gpu_hardware hardware losses oom overview planning pricing
                 pytorch_devices reports scale search_summary setup shop sizing step_views timing)
part(src/cli -Oz command_line commands comparison completion config_file flags help ignored_flags main options planning_commands
                 run_config shipped)

file(GLOB networks RELATIVE ${top} ${top}/models/*.toml)
foreach(file configs ${networks})
  target_link_options(dpdemo PRIVATE "SHELL:--embed-file \"${top}/${file}@/${file}\"")
endforeach()
target_link_libraries(dpdemo PRIVATE settings workerfs.js)
# From -O2 on the linker runs wasm-opt, and conda-forge's is too old for its Emscripten.
target_link_options(dpdemo PRIVATE -O1 -g0 -fwasm-exceptions -sENVIRONMENT=worker -sMODULARIZE -sEXPORT_ES6 -sINVOKE_RUN=0
  -sALLOW_MEMORY_GROWTH -sSTACK_SIZE=4MB -sINITIAL_MEMORY=64MB -sDYNAMIC_EXECUTION=0
  -sEXPORTED_RUNTIME_METHODS=callMain,FS,WORKERFS,stackSave,stackRestore)
