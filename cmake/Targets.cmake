# Gives a target the project's warnings and include paths.
function(dpdemo_configure target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND warnings -Wno-subobject-linkage) # it takes the files of a unity build for headers
    if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
      list(APPEND warnings -Wno-restrict) # GCC 12 sees overlaps in std::string that are not there
    endif()
  endif()
  if(DPDEMO_WERROR)
    list(APPEND warnings -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
endfunction()

# Makes the target system::NAME, for libraries whose CMake package is missing or broken on some systems.
function(dpdemo_find_library name header)
  if(TARGET system::${name})
    return()
  endif()
  find_path(DPDEMO_${name}_INCLUDE ${header} REQUIRED)
  find_library(DPDEMO_${name}_LIBRARY ${name} REQUIRED)
  add_library(system::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(system::${name} PROPERTIES
    IMPORTED_LOCATION ${DPDEMO_${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${DPDEMO_${name}_INCLUDE})
endfunction()

# dpdemo_library(NAME [SOURCES ...] [USES ...] [PRIVATE ...]) makes the static library dpdemo_NAME. Without
# SOURCES, it has every .cpp file in and below the current folder.
function(dpdemo_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;PRIVATE" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(dpdemo_${name} STATIC ${ARG_SOURCES})
  dpdemo_configure(dpdemo_${name})
  target_link_libraries(dpdemo_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATE})
endfunction()

# dpdemo_test(NAME [SOURCES ...] USES ...) makes the GoogleTest program NAME_test, by default of every .cpp file
# in the current folder. Tests whose suite name starts with "Slow" run only under `scripts/test --full`.
function(dpdemo_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(${name}_test ${ARG_SOURCES})
  dpdemo_configure(${name}_test)
  target_compile_options(${name}_test PRIVATE -O0) # test code compiles three times as fast
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  gtest_discover_tests(${name}_test ${discovery} TEST_FILTER "-Slow*:*/Slow*" PROPERTIES TIMEOUT 180)
  gtest_discover_tests(${name}_test ${discovery} TEST_FILTER "Slow*:*/Slow*" PROPERTIES TIMEOUT 900)
endfunction()
