find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
dpdemo_library(train
  USES dpdemo_data dpdemo_executor dpdemo_models
  PRIVATE dpdemo_cpu dpdemo_links nlohmann_json::nlohmann_json ZLIB::ZLIB)
