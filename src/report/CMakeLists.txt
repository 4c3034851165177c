find_package(nlohmann_json REQUIRED)
dpdemo_library(report USES dpdemo_core PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(dpdemo_report PRIVATE -O1) # it compiles sooner, and a page still takes milliseconds
