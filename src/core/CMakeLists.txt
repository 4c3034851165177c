file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "toml_reader.cpp$")
find_package(Iconv REQUIRED) # part of glibc, but a library of its own in conda
dpdemo_library(core SOURCES ${sources} USES fmt::fmt PRIVATE Iconv::Iconv)

find_package(tomlplusplus 3 REQUIRED)
dpdemo_library(toml SOURCES toml_reader.cpp USES dpdemo_core PRIVATE tomlplusplus::tomlplusplus)
target_compile_options(dpdemo_toml PRIVATE -O0) # it runs once, on a short file, and is slow to optimise
