find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
dpdemo_library(train
  USES dpdemo_data dpdemo_links dpdemo_models dpdemo_parallel
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
