find_package(nlohmann_json REQUIRED)
dpdemo_library(lab
  USES dpdemo_cpu dpdemo_estimate dpdemo_infer dpdemo_links dpdemo_report dpdemo_toml dpdemo_train
  PRIVATE dpdemo_check nlohmann_json::nlohmann_json)
target_compile_definitions(dpdemo_lab PRIVATE DPDEMO_VERSION="${PROJECT_VERSION}")
target_compile_options(dpdemo_lab PRIVATE -O1) # it mostly waits for plans and runs, and compiles sooner
