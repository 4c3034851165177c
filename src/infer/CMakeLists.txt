find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
dpdemo_library(infer
  USES dpdemo_train
  PRIVATE Eigen3::Eigen dpdemo_links nlohmann_json::nlohmann_json)
