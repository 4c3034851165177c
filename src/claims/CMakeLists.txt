find_package(nlohmann_json REQUIRED)
dpdemo_library(claims
  USES dpdemo_report
  PRIVATE dpdemo_data dpdemo_estimate nlohmann_json::nlohmann_json)
target_compile_options(dpdemo_claims PRIVATE -O1) # it only waits for commands, and compiles sooner
