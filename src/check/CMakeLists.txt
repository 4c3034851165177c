set(cases cases_batch_norm.cpp cases_broadcast.cpp cases_elements.cpp cases_images.cpp cases_pooling.cpp
          cases_products.cpp cases_update.cpp)
dpdemo_library(check SOURCES ${cases} compare.cpp host_tensor.cpp runner.cpp table.cpp USES dpdemo_runtime)

# These files only fill in the table, so optimising them would cost build time and gain nothing.
set_source_files_properties(${cases} PROPERTIES COMPILE_OPTIONS -O0)
