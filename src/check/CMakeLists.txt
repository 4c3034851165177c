dpdemo_library(check USES dpdemo_runtime)
target_compile_options(dpdemo_check PRIVATE -O1) # most of it only fills in the table
