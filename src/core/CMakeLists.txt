dpdemo_library(core SOURCES disk.cpp tensor_type.cpp text.cpp units.cpp USES fmt::fmt)

find_package(tomlplusplus 3 REQUIRED)
dpdemo_library(toml SOURCES toml_reader.cpp USES dpdemo_core PRIVATE tomlplusplus::tomlplusplus)
target_compile_options(dpdemo_toml PRIVATE -O0) # it runs once, on a short file, and is slow to optimise
